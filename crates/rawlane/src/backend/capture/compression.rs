//! gzip, zstd, xz and lz4, each with any number of members, and each told by its first bytes.

use std::io::{self, BufRead, BufReader, Read};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use flate2::bufread::MultiGzDecoder;
use lzma_rust2::XzReader;
use ruzstd::decoding::errors::{FrameDecoderError, ReadFrameHeaderError};
use ruzstd::decoding::{BlockDecodingStrategy, FrameDecoder};

use super::input::Source;

pub(super) const MAGIC_LEN: usize = 6;
/// The most history that a file may make a decoder keep. `xz -9` needs 64 MiB, `zstd --long` 128.
const MAX_WINDOW: u32 = 256 << 20;
const READ_LEN: usize = 64 << 10;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Compression {
    Gzip,
    Zstd,
    Xz,
    Lz4,
}

impl Compression {
    pub fn of(start: &[u8]) -> Option<Self> {
        Some(match start {
            [0x1f, 0x8b, ..] => Self::Gzip,
            // pzstd begins with a frame to skip.
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => Self::Zstd,
            [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => Self::Xz,
            [0x04, 0x22, 0x4d, 0x18, ..] | [0x02, 0x21, 0x4c, 0x18, ..] => Self::Lz4,
            _ => return None,
        })
    }

    /// So much of a file is enough for its first bytes to come out.
    pub fn first_block_len(self) -> usize {
        match self {
            Self::Gzip => 4 << 10,
            Self::Zstd | Self::Xz => 132 << 10,
            Self::Lz4 => 9 << 20,
        }
    }

    fn name(self) -> &'static str {
        match self {
            Self::Gzip => "gzip",
            Self::Zstd => "zstd",
            Self::Xz => "xz",
            Self::Lz4 => "lz4",
        }
    }

    /// It fails with `UnexpectedEof` if `source` is cut short, and with `InvalidData` for damage.
    pub fn decoder(self, source: Source) -> Source {
        let has_ended = Arc::<AtomicBool>::default();
        let source = Watched {
            source,
            has_ended: Arc::clone(&has_ended),
        };
        let source = BufReader::with_capacity(READ_LEN, source);
        let decoder: Source = match self {
            Self::Gzip => Box::new(MultiGzDecoder::new(source)),
            Self::Zstd => Box::new(Zstd::new(source)),
            Self::Xz => Box::new(XzReader::new_mem_limit(source, true, MAX_WINDOW >> 10)),
            Self::Lz4 => Box::new(Lz4(lz4_flex::frame::FrameDecoder::new(source))),
        };
        Box::new(Decoder {
            compression: self,
            decoder,
            has_ended,
        })
    }
}

/// Notes whether more was asked of a file than it has. Each decoder has its own errors for that.
struct Watched {
    source: Source,
    has_ended: Arc<AtomicBool>,
}

impl Read for Watched {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            match self.source.read(buffer) {
                // No decoder can go on from the middle of a block.
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Ok(0) if !buffer.is_empty() => {
                    self.has_ended.store(true, Ordering::Relaxed);
                    return Ok(0);
                }
                result => return result,
            }
        }
    }
}

struct Decoder {
    compression: Compression,
    decoder: Source,
    has_ended: Arc<AtomicBool>,
}

impl Read for Decoder {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        // A read of xz that meets the cut gives nothing of what it had decoded, so each is short.
        let len = match self.compression {
            Compression::Xz => buffer.len().min(4 << 10),
            _ => buffer.len(),
        };
        self.decoder.read(&mut buffer[..len]).map_err(|error| {
            if error.raw_os_error().is_some() {
                return error;
            }
            if self.has_ended.load(Ordering::Relaxed) {
                return io::ErrorKind::UnexpectedEof.into();
            }
            let name = self.compression.name();
            let message = format!(
                "its {name} compression is damaged or beyond a limit ({error}); `{name} -t` tests \
                 the file, and `{name} -dc` can pipe it in"
            );
            io::Error::new(io::ErrorKind::InvalidData, message)
        })
    }
}

/// Goes on from one frame to the next.
struct Lz4(lz4_flex::frame::FrameDecoder<BufReader<Watched>>);

impl Read for Lz4 {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let len = self.0.read(buffer)?;
            if len > 0 || buffer.is_empty() || self.0.get_mut().fill_buf()?.is_empty() {
                return Ok(len);
            }
        }
    }
}

/// Goes on from one frame to the next, and checks each one's checksum.
struct Zstd {
    source: BufReader<Watched>,
    frame: FrameDecoder,
    is_in_frame: bool,
    /// To give once the blocks before the cut have been read.
    cut: Option<FrameDecoderError>,
}

impl Zstd {
    /// An empty last block, and room for a checksum.
    const FRAME_END: [u8; 7] = [1, 0, 0, 0, 0, 0, 0];

    fn new(source: BufReader<Watched>) -> Self {
        let mut frame = FrameDecoder::new();
        frame.set_max_window_size(MAX_WINDOW.into());
        Self {
            source,
            frame,
            is_in_frame: false,
            cut: None,
        }
    }

    fn begin_frame(&mut self) -> io::Result<()> {
        match self.frame.reset(&mut self.source) {
            Ok(()) => self.is_in_frame = true,
            Err(FrameDecoderError::ReadFrameHeaderError(ReadFrameHeaderError::SkipFrame {
                length,
                ..
            })) => {
                let mut skipped = self.source.by_ref().take(length.into());
                if io::copy(&mut skipped, &mut io::sink())? < length.into() {
                    return Err(io::ErrorKind::UnexpectedEof.into());
                }
            }
            Err(error) => return Err(io::Error::other(error)),
        }
        Ok(())
    }

    fn decode_block(&mut self) -> io::Result<()> {
        let one = || BlockDecodingStrategy::UptoBlocks(1);
        let Err(error) = self.frame.decode_blocks(&mut self.source, one()) else {
            return Ok(());
        };
        if !self.source.get_ref().has_ended.load(Ordering::Relaxed) {
            return Err(io::Error::other(error));
        }
        self.cut = Some(error);
        // The decoder holds back a window, which may be megabytes of packets, until a frame ends.
        let ended = self.frame.decode_blocks(&Self::FRAME_END[..], one());
        ended.map(drop).map_err(io::Error::other)
    }

    fn end_frame(&mut self) -> io::Result<()> {
        self.is_in_frame = false;
        if let Some(error) = self.cut.take() {
            return Err(io::Error::other(error));
        }
        match self.frame.get_checksum_from_data() {
            stated @ Some(_) if stated != self.frame.get_calculated_checksum() => {
                Err(io::Error::other("a frame's checksum is wrong"))
            }
            _ => Ok(()),
        }
    }
}

impl Read for Zstd {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            if !self.is_in_frame {
                if self.source.fill_buf()?.is_empty() {
                    return Ok(0);
                }
                self.begin_frame()?;
            } else if self.frame.can_collect() > 0 {
                return self.frame.read(buffer);
            } else if self.frame.is_finished() {
                self.end_frame()?;
            } else {
                self.decode_block()?;
            }
        }
    }
}
