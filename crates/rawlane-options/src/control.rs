//! Control packets for Python and C, which ask for them and are not called back.

use std::sync::mpsc;

use rawlane::ReceiverBuilder;

/// Further ones are only counted, until some have been taken.
const MOST_WAITING: usize = 4096;

/// Gives the queue on which their UDP payloads come, if they are wanted.
pub fn keep_control(
    builder: ReceiverBuilder,
    is_wanted: bool,
) -> (ReceiverBuilder, Option<mpsc::Receiver<Vec<u8>>>) {
    if !is_wanted {
        return (builder, None);
    }
    let (queue, waiting) = mpsc::sync_channel(MOST_WAITING);
    let builder = builder.on_control(move |packet| drop(queue.try_send(packet.payload.to_vec())));
    (builder, Some(waiting))
}
