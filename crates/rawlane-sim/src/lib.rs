//! A software ConnectX that runs under the real libibverbs and libmlx5.
