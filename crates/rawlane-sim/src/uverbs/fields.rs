//! Reads and writes the kernel's structures field by field. None has hidden padding.

/// Past its end it gives zeros, as the kernel does for fields that an older library does not send.
pub struct Reader<'a>(pub &'a [u8]);

impl Reader<'_> {
    pub fn bytes<const N: usize>(&mut self) -> [u8; N] {
        let mut bytes = [0; N];
        let (taken, rest) = self.0.split_at(N.min(self.0.len()));
        bytes[..taken.len()].copy_from_slice(taken);
        self.0 = rest;
        bytes
    }

    pub fn skip(&mut self, len: usize) -> &mut Self {
        self.0 = self.0.get(len..).unwrap_or_default();
        self
    }

    pub fn u8(&mut self) -> u8 {
        u8::from_ne_bytes(self.bytes())
    }

    pub fn u16(&mut self) -> u16 {
        u16::from_ne_bytes(self.bytes())
    }

    pub fn u32(&mut self) -> u32 {
        u32::from_ne_bytes(self.bytes())
    }

    pub fn u64(&mut self) -> u64 {
        u64::from_ne_bytes(self.bytes())
    }
}

/// Whatever is not written of a response is zero.
#[derive(Default)]
pub struct Writer(pub Vec<u8>);

impl Writer {
    pub fn bytes(&mut self, bytes: &[u8]) -> &mut Self {
        self.0.extend(bytes);
        self
    }

    pub fn zeros(&mut self, len: usize) -> &mut Self {
        self.0.resize(self.0.len() + len, 0);
        self
    }

    pub fn u8(&mut self, value: u8) -> &mut Self {
        self.bytes(&[value])
    }

    pub fn u16(&mut self, value: u16) -> &mut Self {
        self.bytes(&value.to_ne_bytes())
    }

    pub fn u32(&mut self, value: u32) -> &mut Self {
        self.bytes(&value.to_ne_bytes())
    }

    pub fn u64(&mut self, value: u64) -> &mut Self {
        self.bytes(&value.to_ne_bytes())
    }
}
