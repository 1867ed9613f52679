//! Indirect keys and DevX.

use super::case;

#[test]
fn libmlx5_configures_keys_that_split_and_gather() {
    case("", "keys interleaved", &[]);
    case("--nic cx7", "MLX5_CQE_SIZE=128 keys striding", &[]);
    case("--cqe-version 0", "keys old_cqes", &[]);
}

#[test]
fn every_key_is_checked_when_the_frame_is_written() {
    let complaints = [
        "is not configured",
        "offsets from zero",
        "covers 428 bytes",
        "is stale",
        "was invalidated",
        "nested more than 4",
        "is stale",
    ];
    case("", "keys bad_dma", &complaints);
}

#[test]
fn bad_umrs_fail() {
    let complaints = [
        "header is one of them",
        "65600 bytes a cycle",
        "a stride of 488",
        "invalidate it first",
    ];
    case("", "keys bad_umrs", &complaints);
}

#[test]
fn nothing_completes_before_rts() {
    case("", "keys before_rts", &["from INIT to RTR", "before RTS"]);
}

#[test]
fn a_command_makes_a_key_without_roce() {
    case(
        "--no-roce",
        "keys without_roce",
        &["GID 0 of the port is zero", "its list covers 131072"],
    );
}

#[test]
fn keys_need_devx_and_a_card_that_has_them() {
    case("--nic cx4", "keys unavailable", &[]);
    case("--no-devx", "keys unavailable", &[]);
}

#[test]
fn a_query_gives_the_user_index_of_completions() {
    case(
        "",
        "keys user_index",
        &["the rqn that mlx5dv_init_obj gives"],
    );
}
