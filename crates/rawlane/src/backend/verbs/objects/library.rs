//! Loading the two libraries, so that the program builds and starts without them.

use std::env;
use std::error::Error as _;
use std::ffi::{c_char, c_int, c_uint, c_void};
use std::sync::OnceLock;

use libloading::Library;

use crate::backend::verbs::sys::*;
use crate::error::{Error, Result};

const INSTALL: &str = "install rdma-core (Debian and Ubuntu: `sudo apt-get install libibverbs1 \
                       ibverbs-providers`)";

macro_rules! library {
    ($table:ident from $file:literal or $variable:literal {
        $($name:ident($($argument:ty),*) $(-> $result:ty)?;)*
    } $(if it has { $($optional:ident: $signature:ty;)* })?) => {
        pub(crate) struct $table {
            $(pub $name: unsafe extern "C" fn($($argument),*) $(-> $result)?,)*
            $($(pub $optional: Option<$signature>,)*)?
            _library: Library,
        }

        impl $table {
            pub(crate) fn get() -> Result<&'static Self> {
                static LOADED: OnceLock<Result<$table>> = OnceLock::new();
                let load = || {
                    let library = open($file, $variable)?;
                    let too_old = |cause| {
                        let cause = describe(&cause);
                        Error::unavailable(format!("{} is too old ({cause}); {INSTALL}", $file))
                    };
                    Ok(Self {
                        // SAFETY: the signatures are the header's, and the library stays loaded.
                        $($name: *unsafe { library.get(stringify!($name)) }.map_err(too_old)?,)*
                        // SAFETY: as above.
                        $($($optional: unsafe { library.get(stringify!($optional)) }.ok().map(|it| *it),)*)?
                        _library: library,
                    })
                };
                LOADED.get_or_init(load).as_ref().map_err(Error::clone)
            }
        }
    };
}

library! {
    Verbs from "libibverbs.so.1" or "RAWLANE_LIBIBVERBS" {
        ibv_fork_init() -> c_int;
        ibv_get_sysfs_path() -> *const c_char;
        ibv_get_device_list(*mut c_int) -> *mut *mut ibv_device;
        ibv_free_device_list(*mut *mut ibv_device);
        ibv_get_device_name(*mut ibv_device) -> *const c_char;
        ibv_open_device(*mut ibv_device) -> *mut ibv_context;
        ibv_close_device(*mut ibv_context) -> c_int;
        ibv_query_device(*mut ibv_context, *mut ibv_device_attr) -> c_int;
        ibv_query_port(*mut ibv_context, u8, *mut ibv_port_attr) -> c_int;
        ibv_query_gid(*mut ibv_context, u8, c_int, *mut [u64; 2]) -> c_int;
        ibv_get_async_event(*mut ibv_context, *mut ibv_async_event) -> c_int;
        ibv_ack_async_event(*mut ibv_async_event);
        ibv_alloc_pd(*mut ibv_context) -> *mut ibv_pd;
        ibv_dealloc_pd(*mut ibv_pd) -> c_int;
        ibv_reg_mr(*mut ibv_pd, *mut c_void, usize, c_int) -> *mut ibv_mr;
        ibv_dereg_mr(*mut ibv_mr) -> c_int;
        ibv_create_comp_channel(*mut ibv_context) -> *mut ibv_comp_channel;
        ibv_destroy_comp_channel(*mut ibv_comp_channel) -> c_int;
        ibv_get_cq_event(*mut ibv_comp_channel, *mut *mut ibv_cq, *mut *mut c_void) -> c_int;
        ibv_ack_cq_events(*mut ibv_cq, c_uint);
        ibv_create_cq(*mut ibv_context, c_int, *mut c_void, *mut ibv_comp_channel, c_int)
            -> *mut ibv_cq;
        ibv_destroy_cq(*mut ibv_cq) -> c_int;
        ibv_create_qp(*mut ibv_pd, *mut ibv_qp_init_attr_ex) -> *mut ibv_qp;
        ibv_modify_qp(*mut ibv_qp, *mut ibv_qp_attr, c_int) -> c_int;
        ibv_query_qp(*mut ibv_qp, *mut ibv_qp_attr, c_int, *mut ibv_qp_init_attr_ex) -> c_int;
        ibv_qp_to_qp_ex(*mut ibv_qp) -> *mut ibv_qp_ex;
        ibv_destroy_qp(*mut ibv_qp) -> c_int;
    } if it has {
        // From rdma-core 28 on. It drops the optional access flags that the kernel does not know.
        ibv_reg_mr_iova2: unsafe extern "C" fn(*mut ibv_pd, *mut c_void, usize, u64, c_uint) -> *mut ibv_mr;
        // From rdma-core 34 on.
        ibv_reg_dmabuf_mr: unsafe extern "C" fn(*mut ibv_pd, u64, usize, u64, c_int, c_int) -> *mut ibv_mr;
    }
}

library! {
    Mlx5 from "libmlx5.so.1" or "RAWLANE_LIBMLX5" {
        mlx5dv_is_supported(*mut ibv_device) -> bool;
        mlx5dv_query_device(*mut ibv_context, *mut mlx5dv_context) -> c_int;
        mlx5dv_get_clock_info(*mut ibv_context, *mut mlx5dv_clock_info) -> c_int;
        mlx5dv_init_obj(*mut mlx5dv_obj, u64) -> c_int;
        mlx5dv_create_cq(*mut ibv_context, *mut ibv_cq_init_attr_ex, *mut mlx5dv_cq_init_attr)
            -> *mut ibv_cq;
        mlx5dv_create_qp(*mut ibv_context, *mut ibv_qp_init_attr_ex, *mut mlx5dv_qp_init_attr)
            -> *mut ibv_qp;
        mlx5dv_qp_ex_from_ibv_qp_ex(*mut ibv_qp_ex) -> *mut mlx5dv_qp_ex;
        mlx5dv_create_wq(*mut ibv_context, *mut ibv_wq_init_attr, *mut mlx5dv_wq_init_attr)
            -> *mut ibv_wq;
        mlx5dv_create_mkey(*mut mlx5dv_mkey_init_attr) -> *mut mlx5dv_mkey;
        mlx5dv_destroy_mkey(*mut mlx5dv_mkey) -> c_int;
        mlx5dv_devx_obj_create(*mut ibv_context, *const u32, usize, *mut u32, usize)
            -> *mut mlx5dv_devx_obj;
        mlx5dv_devx_general_cmd(*mut ibv_context, *const u32, usize, *mut u32, usize) -> c_int;
        mlx5dv_devx_obj_destroy(*mut mlx5dv_devx_obj) -> c_int;
        mlx5dv_devx_qp_query(*mut ibv_qp, *const u32, usize, *mut u32, usize) -> c_int;
        mlx5dv_devx_wq_query(*mut ibv_wq, *const u32, usize, *mut u32, usize) -> c_int;
    }
}

pub(crate) fn has_libibverbs() -> bool {
    Verbs::get().is_ok()
}

pub(crate) fn load_libraries() -> Result<()> {
    Verbs::get().and(Mlx5::get()).map(drop)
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
