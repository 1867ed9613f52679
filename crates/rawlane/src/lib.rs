//! Zero-copy sequenced UDP streams on verbs Raw Packet queue pairs.
