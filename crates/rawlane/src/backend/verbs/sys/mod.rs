//! The parts of rdma-core's headers that we use. A test compares them with the headers.
//!
//! A structure that a library allocates is declared only as far as we read it. Fields that we leave
//! zero are declared as blocks.

#![allow(non_camel_case_types)]

mod mlx5dv;
#[cfg(test)]
mod tests;
mod verbs;

pub use mlx5dv::*;
pub use verbs::*;
