//! A block, and its memory as NumPy can borrow it.

use std::sync::Arc;

use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PyTuple};

use crate::intake::Taken;

#[pyclass(frozen, module = "rawlane._native")]
pub struct Block(pub Arc<Taken>);

#[pymethods]
impl Block {
    #[getter]
    fn first_key(&self) -> u64 {
        self.0.block.first_key()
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

    fn usual_len(&self, slot: usize) -> usize {
        self.0.block.usual_len(slot)
    }

    fn payload(this: &Bound<'_, Self>) -> View {
        let block = &this.get().0.block;
        let shape = vec![block.len(), block.payload_len()];
        View::new(this, block.payload(), "|u1", shape)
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
        let len = |slot| block.packet(slot).map_or(0, |packet| packet.len() as u32);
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

    fn written(&self, py: Python<'_>) -> PyResult<Vec<u8>> {
        let mut bytes = Vec::new();
        py.detach(|| self.0.block.write_to(&mut bytes))?;
        Ok(bytes)
    }
}

/// Part of a block. NumPy makes it the `base` of its array, so the block outlives every array.
#[pyclass(frozen, module = "rawlane._native")]
pub struct View {
    _block: Py<Block>,
    address: usize,
    item_type: &'static str,
    shape: Vec<usize>,
}

impl View {
    /// `items` are `block`'s, which is frozen, so that they neither move nor change.
    fn new<T>(
        block: &Bound<'_, Block>,
        items: &[T],
        item_type: &'static str,
        shape: Vec<usize>,
    ) -> Self {
        assert_eq!(items.len(), shape.iter().product::<usize>());
        Self {
            _block: block.clone().unbind(),
            address: items.as_ptr().expose_provenance(),
            item_type,
            shape,
        }
    }
}

#[pymethods]
impl View {
    #[getter]
    fn __array_interface__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        // Every wholly lost block is the same memory.
        let is_read_only = true;
        let interface = PyDict::new(py);
        interface.set_item("version", 3)?;
        interface.set_item("data", (self.address, is_read_only))?;
        interface.set_item("typestr", self.item_type)?;
        interface.set_item("shape", PyTuple::new(py, &self.shape)?)?;
        Ok(interface)
    }
}
