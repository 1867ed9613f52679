//! Queues on a verbs card. `rx` and `tx` work the same on either data path: ours in `mlx5`, or the
//! library's in `plain`.

pub(crate) mod card;
mod clock;
mod completions;
pub(crate) mod compression_record;
mod mlx5;
pub(crate) mod objects;
mod plain;
pub(crate) mod rx;
mod send_path;
mod sys;
pub(crate) mod tx;
