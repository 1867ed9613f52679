//! A block, and its memory as NumPy can borrow it.

use std::sync::Arc;

use pyo3::prelude::*;
use pyo3::types::PyBytes;

use crate::intake::Taken;
use crate::view::View;

#[pyclass(frozen, weakref, module = "rawlane._native")]
pub struct Block(pub Arc<Taken>);

#[pymethods]
impl Block {
    #[getter]
    fn first_key(&self) -> u64 {
        self.0.block.first_key()
    }

    #[getter]
    fn segment(&self) -> u64 {
        self.0.block.segment()
    }

    #[getter]
    fn segment_cause(&self) -> &'static str {
        self.0.block.segment_cause().name()
    }

    #[getter]
    fn follows_miss(&self) -> bool {
        self.0.block.follows_miss()
    }

    #[getter]
    fn slots(&self) -> usize {
        self.0.block.len()
    }

    #[getter]
    fn sources(&self) -> usize {
        self.0.block.sources()
    }

    #[getter]
    fn packets_per_frame(&self) -> usize {
        self.0.block.packets_per_frame()
    }

    #[getter]
    fn payload_len(&self) -> usize {
        self.0.block.payload_len()
    }

    #[getter]
    fn address(&self) -> u64 {
        self.0.block.address()
    }

    /// Another handle, which no array keeps.
    fn again(&self) -> Self {
        Self(Arc::clone(&self.0))
    }

    fn usual_len(&self, slot: usize) -> usize {
        self.0.block.usual_len(slot)
    }

    fn payload(this: &Bound<'_, Self>) -> View {
        let block = &this.get().0.block;
        let shape = vec![block.len(), block.payload_len()];
        View::new(this, block.payload(), "|u1", shape)
    }

    /// None are given in device memory.
    fn arrays(this: &Bound<'_, Self>) -> Vec<View> {
        let block = &this.get().0.block;
        let view = |array| {
            let shape = vec![block.len(), block.row_len(array)?];
            Some(View::new(this, block.array(array)?, "|u1", shape))
        };
        (0..block.arrays()).filter_map(view).collect()
    }

    /// The address of each array, and the length of its rows.
    fn array_places(&self) -> Vec<(u64, usize)> {
        let block = &self.0.block;
        let place = |array| block.array_address(array).zip(block.row_len(array));
        (0..block.arrays()).filter_map(place).collect()
    }

    fn present(this: &Bound<'_, Self>) -> View {
        let present = this.get().0.block.present();
        View::new(this, present, "|b1", vec![present.len()])
    }

    fn timestamps(this: &Bound<'_, Self>) -> Option<View> {
        let times = this.get().0.block.timestamps()?;
        Some(View::new(this, times, "=u8", vec![times.len()]))
    }

    /// A copy, as a lost packet's place may hold the header of another.
    fn headers<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyBytes>> {
        let (block, header_len) = (&self.0.block, self.0.header_len);
        PyBytes::new_with(py, block.len() * header_len, |headers| {
            for (slot, row) in headers.chunks_mut(header_len.max(1)).enumerate() {
                if let Some(header) = block.header(slot) {
                    row.copy_from_slice(header);
                }
            }
            Ok(())
        })
    }

    /// As native 32-bit numbers.
    fn lengths(&self) -> Vec<u8> {
        let block = &self.0.block;
        let len = |slot| block.packet_len(slot).unwrap_or(0) as u32;
        (0..block.len())
            .map(len)
            .flat_map(u32::to_ne_bytes)
            .collect()
    }

    fn packet(this: &Bound<'_, Self>, slot: usize) -> Option<View> {
        let packet = this.get().0.block.packet(slot)?;
        Some(View::new(this, packet, "|u1", vec![packet.len()]))
    }

    fn items(&self, slot: usize) -> Vec<(u64, u64)> {
        self.0.block.items(slot).collect()
    }

    fn fields(&self, slot: usize) -> Vec<(&'static str, u64)> {
        self.0.block.fields(slot)
    }

    /// As native 64-bit numbers.
    fn field(&self, name: &str) -> Option<Vec<u8>> {
        let block = &self.0.block;
        let values: Vec<_> = (0..block.len())
            .map(|slot| block.field(slot, name))
            .collect();
        let is_known = values.iter().any(Option::is_some) || !block.present().contains(&true);
        is_known.then(|| {
            values
                .iter()
                .flat_map(|value| value.unwrap_or(0).to_ne_bytes())
                .collect()
        })
    }

    /// Likewise.
    fn stream_times(&self) -> Vec<u8> {
        let time = |slot| self.0.block.stream_time(slot).unwrap_or(0).to_ne_bytes();
        (0..self.0.block.len()).flat_map(time).collect()
    }

    fn context(&self) -> String {
        rawlane_options::context_json(self.0.block.context())
    }

    fn written(&self, py: Python<'_>) -> PyResult<Vec<u8>> {
        let mut bytes = Vec::new();
        py.detach(|| self.0.block.write_to(&mut bytes))?;
        Ok(bytes)
    }
}
