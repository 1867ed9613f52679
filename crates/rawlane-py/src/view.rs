//! Received memory, as NumPy can borrow it.

use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PyTuple};

/// Part of a block or a batch. NumPy makes it the `base` of its array, so the memory's owner
/// outlives every array.
#[pyclass(frozen, module = "rawlane._native")]
pub struct View {
    _owner: Py<PyAny>,
    address: usize,
    item_type: &'static str,
    shape: Vec<usize>,
    /// Of rows of bytes that do not lie back to back.
    pitch: Option<usize>,
}

impl View {
    /// `items` are `owner`'s, which is frozen, so that they neither move nor change.
    pub fn new<O, T>(
        owner: &Bound<'_, O>,
        items: &[T],
        item_type: &'static str,
        shape: Vec<usize>,
    ) -> Self {
        assert_eq!(items.len(), shape.iter().product::<usize>());
        Self {
            _owner: owner.as_any().clone().unbind(),
            address: items.as_ptr().expose_provenance(),
            item_type,
            shape,
            pitch: None,
        }
    }

    /// Likewise for at least one row. Rows of one length at even steps are shown where they are,
    /// and others are copied and padded with zeros.
    pub fn of_rows<O>(owner: &Bound<'_, O>, rows: &[&[u8]]) -> PyResult<Self> {
        let width = rows.iter().map(|row| row.len()).max().unwrap_or(0);
        let shape = vec![rows.len(), width];
        let address = |row: &[u8]| row.as_ptr().expose_provenance();
        let step = |pair: &[&[u8]]| address(pair[1]).checked_sub(address(pair[0]));
        let pitch = rows.get(..2).map_or(Some(width), step);
        if pitch.is_some()
            && rows.iter().all(|row| row.len() == width)
            && rows.windows(2).all(|pair| step(pair) == pitch)
        {
            let first = Self::new(owner, rows[0], "|u1", vec![width]);
            return Ok(Self {
                shape,
                pitch,
                ..first
            });
        }
        let copy = PyBytes::new_with(owner.py(), rows.len() * width, |all| {
            for (place, row) in all.chunks_mut(width.max(1)).zip(rows) {
                place[..row.len()].copy_from_slice(row);
            }
            Ok(())
        })?;
        Ok(Self::new(&copy, copy.as_bytes(), "|u1", shape))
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
        interface.set_item("strides", self.pitch.map(|pitch| (pitch, 1)))?;
        Ok(interface)
    }
}
