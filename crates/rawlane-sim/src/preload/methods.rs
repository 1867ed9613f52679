//! Names for the ioctl methods that the device lacks (`<rdma/ib_user_ioctl_cmds.h>` and
//! `<rdma/mlx5_user_ioctl_cmds.h>`).

/// What to call a method that a program asked for. There is no name for those that the libraries try
/// by themselves, and do without or replace by a classic command.
pub fn name(object: u16, method: u16) -> Option<String> {
    let name = match (object, method) {
        (7, 2) => "ibv_advise_mr",
        (9, 0x1000..) => "mlx5dv_create_flow",
        (13, _) => "a flow action",
        (7, 0) | (14, _) => "device memory",
        (0x1000, _) => "a DevX query or subscription",
        (0x1001, _) => "changing or watching a DevX object",
        (0x1002, _) => "mlx5dv_devx_umem_reg",
        (0x1003, _) => "mlx5dv_create_flow_matcher",
        (0x1004 | 0x1005, _) => "a DevX event channel",
        (0x1006, _) => "mlx5dv_alloc_var",
        (0x1007, _) => "mlx5dv_pp_alloc",
        (0x1008, _) => "a doorbell page of the program's own",
        (..=16, _) => return None,
        _ => "an unknown request",
    };
    Some(format!(
        "{name}, ioctl method {method:#x} of object {object:#x},"
    ))
}
