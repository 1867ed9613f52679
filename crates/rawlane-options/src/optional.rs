//! Handing a builder an option only if it was given, so that the defaults stay the library's.

pub trait Optional: Sized {
    fn optional<T>(self, value: Option<T>, set: impl FnOnce(Self, T) -> Self) -> Self {
        match value {
            Some(value) => set(self, value),
            None => self,
        }
    }

    fn switch(self, is_on: bool, set: impl FnOnce(Self) -> Self) -> Self {
        if is_on { set(self) } else { self }
    }
}

impl Optional for rawlane::Layout {}
impl Optional for rawlane::Capture {}
impl Optional for rawlane::ReceiverBuilder {}
impl Optional for rawlane::SenderBuilder {}
impl Optional for rawlane::Content {}
