//! What is loaded into the command: hooks on a few libc calls, and the thread that steps the device.

// In the launcher's build nothing calls the hooks. They are compiled there to be linted.
#![cfg_attr(not(preload), allow(dead_code))]

mod ethtool;
mod hooks;
mod ioctl;
mod methods;
mod next;
mod rdma_cm;
mod runtime;
mod sockets;
