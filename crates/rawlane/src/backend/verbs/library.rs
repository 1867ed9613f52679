//! Loading the two libraries, so that the program builds and starts without them.

use std::env;
use std::error::Error as _;
use std::ffi::{c_char, c_int, c_uint, c_void};
use std::sync::OnceLock;

use libloading::Library;

use super::sys::*;
use crate::{Error, Result};

const INSTALL: &str = "install rdma-core (Debian and Ubuntu: `sudo apt-get install libibverbs1 \
                       ibverbs-providers`)";

macro_rules! functions {
    ($($library:ident { $($name:ident($($argument:ty),*) $(-> $result:ty)?;)* })*) => {
        pub(super) struct Verbs {
            $($(pub $name: unsafe extern "C" fn($($argument),*) $(-> $result)?,)*)*
            $($library: Library,)*
        }

        impl Verbs {
            fn resolve($($library: Library),*) -> std::result::Result<Self, libloading::Error> {
                Ok(Self {
                    // SAFETY: the signatures are the headers', and the libraries stay loaded.
                    $($($name: unsafe { *$library.get(stringify!($name))? },)*)*
                    $($library,)*
                })
            }
        }
    };
}

functions! {
    _ibverbs {
        ibv_fork_init() -> c_int;
        ibv_get_sysfs_path() -> *const c_char;
        ibv_get_device_list(*mut c_int) -> *mut *mut ibv_device;
        ibv_free_device_list(*mut *mut ibv_device);
        ibv_get_device_name(*mut ibv_device) -> *const c_char;
        ibv_open_device(*mut ibv_device) -> *mut ibv_context;
        ibv_close_device(*mut ibv_context) -> c_int;
        ibv_alloc_pd(*mut ibv_context) -> *mut ibv_pd;
        ibv_dealloc_pd(*mut ibv_pd) -> c_int;
        ibv_reg_mr(*mut ibv_pd, *mut c_void, usize, c_int) -> *mut ibv_mr;
        ibv_dereg_mr(*mut ibv_mr) -> c_int;
        ibv_create_comp_channel(*mut ibv_context) -> *mut ibv_comp_channel;
        ibv_destroy_comp_channel(*mut ibv_comp_channel) -> c_int;
        ibv_get_cq_event(*mut ibv_comp_channel, *mut *mut ibv_cq, *mut *mut c_void) -> c_int;
        ibv_ack_cq_events(*mut ibv_cq, c_uint);
        ibv_destroy_cq(*mut ibv_cq) -> c_int;
        ibv_modify_qp(*mut ibv_qp, *mut ibv_qp_attr, c_int) -> c_int;
        ibv_qp_to_qp_ex(*mut ibv_qp) -> *mut ibv_qp_ex;
        ibv_destroy_qp(*mut ibv_qp) -> c_int;
    }
    _mlx5 {
        mlx5dv_is_supported(*mut ibv_device) -> bool;
        mlx5dv_create_cq(*mut ibv_context, *mut ibv_cq_init_attr_ex, *mut mlx5dv_cq_init_attr)
            -> *mut ibv_cq;
        mlx5dv_create_qp(*mut ibv_context, *mut ibv_qp_init_attr_ex, *mut c_void) -> *mut ibv_qp;
        mlx5dv_init_obj(*mut mlx5dv_obj, u64) -> c_int;
    }
}

impl Verbs {
    pub(super) fn get() -> Result<&'static Self> {
        static LOADED: OnceLock<Result<Verbs>> = OnceLock::new();
        LOADED
            .get_or_init(Self::load)
            .as_ref()
            .map_err(Error::clone)
    }

    fn load() -> Result<Self> {
        let ibverbs = open("libibverbs.so.1", "RAWLANE_LIBIBVERBS")?;
        let mlx5 = open("libmlx5.so.1", "RAWLANE_LIBMLX5")?;
        let verbs = Self::resolve(ibverbs, mlx5).map_err(|cause| {
            Error::unavailable(format!(
                "libibverbs or libmlx5 is older than rdma-core 25 ({}); {INSTALL}",
                describe(&cause)
            ))
        })?;
        // Before Linux 5.12 a fork would detach pinned pages from the card. This fails only if the
        // program has registered memory already, and so has made its own choice.
        // SAFETY: the call has no preconditions.
        unsafe { (verbs.ibv_fork_init)() };
        Ok(verbs)
    }
}

fn open(name: &str, variable: &str) -> Result<Library> {
    // With file capabilities or setuid, the caller must not get to choose code that runs with them.
    // SAFETY: `getauxval` only reads the process's auxiliary vector.
    let is_privileged = unsafe { libc::getauxval(libc::AT_SECURE) } != 0;
    let chosen = env::var_os(variable).filter(|path| !is_privileged && !path.is_empty());
    // SAFETY: rdma-core's initialisers only register its providers.
    unsafe { Library::new(chosen.as_deref().unwrap_or(name.as_ref())) }.map_err(|cause| {
        Error::unavailable(format!(
            "cannot load {name} ({}); {INSTALL}, or name the file in {variable}",
            describe(&cause)
        ))
    })
}

/// The loader's own words, which name the file.
fn describe(error: &libloading::Error) -> String {
    error
        .source()
        .map_or_else(|| error.to_string(), ToString::to_string)
}
