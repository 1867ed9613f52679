//! The metadata of one file of samples.

use std::ops::Range;

use rawlane::Context;
use serde_json::{Value, json};

use super::SigmfArgs;
use super::samples::SampleType;
use crate::text::{counted, timestamp};

/// In one file. The last annotation then covers all further gaps.
const MAX_MARKS: usize = 1 << 16;
pub const RECORDER: &str = "rawlane";

/// Places are in bytes, as the samples' size may become known late.
#[derive(Clone, Default)]
pub struct Meta {
    /// Its index among the recording's files.
    pub file: usize,
    sources: usize,
    is_converted: bool,
    /// Where each stretch without a break begins, its time, and its context.
    captures: Vec<(u64, Option<u64>, Option<Context>)>,
    /// With their packets.
    gaps: Vec<(Range<u64>, u64)>,
    is_overfull: bool,
}

impl Meta {
    pub fn new(file: usize, sources: usize, is_converted: bool) -> Self {
        Self {
            file,
            sources,
            is_converted,
            ..Self::default()
        }
    }

    pub fn begin_capture(&mut self, offset: u64, time: Option<u64>, context: Option<&Context>) {
        self.captures.pop_if(|last| last.0 == offset);
        self.is_overfull |= self.captures.len() == MAX_MARKS;
        if !self.is_overfull {
            self.captures.push((offset, time, context.cloned()));
        }
    }

    /// The first context that a stream states holds for what came before it.
    pub fn learn(&mut self, context: &Context) {
        let captures = self.captures.iter_mut().rev();
        (captures.take_while(|capture| capture.2.is_none()))
            .for_each(|capture| capture.2 = Some(context.clone()));
    }

    pub fn add_gap(&mut self, bytes: Range<u64>, packets: u64) {
        let is_full = self.gaps.len() == MAX_MARKS;
        match self
            .gaps
            .last_mut()
            .filter(|(last, _)| is_full || last.end == bytes.start)
        {
            Some((last, lost)) => (last.end, *lost) = (bytes.end, *lost + packets),
            None => self.gaps.push((bytes, packets)),
        }
    }

    fn context(&self) -> Option<&Context> {
        self.captures.last()?.2.as_ref()
    }

    pub fn awaits_context(&self, stated: &SigmfArgs) -> bool {
        stated.datatype.is_none() && self.context().is_none()
    }

    /// For the first `len` bytes of the file. The error says why SigMF cannot describe them.
    pub fn json(&self, len: u64, stated: &SigmfArgs) -> Result<Value, String> {
        if self.is_overfull {
            return Err(format!(
                "it has over {MAX_MARKS} breaks; give --rotate-size"
            ));
        }
        let told = self
            .context()
            .and_then(|context| context.sample_format.as_ref());
        let datatype = (stated.datatype.as_ref().or(told))
            .ok_or("no context packet has stated the samples' format; give --datatype")?;
        let sample = SampleType::named(datatype).ok_or_else(|| {
            format!(
                "SigMF has no type for samples of {datatype}; have the radio send plain integers"
            )
        })?;
        if sample.needs_conversion(self.sources) && !self.is_converted {
            return Err(format!(
                "they came long before the stream's first context packet, and so are as they were \
                 sent; next time give --datatype {datatype}"
            ));
        }
        let size = (sample.len * self.sources) as u64;
        let rate = stated
            .sample_rate
            .or(self.context().and_then(|context| context.sample_rate));
        let capture = |(offset, time, context): &(u64, Option<u64>, Option<Context>)| {
            without_nulls(json!({
                "core:sample_start": offset / size,
                "core:datetime": time.map(|time| timestamp(time).to_string()),
                "core:frequency": stated.frequency.or(context.as_ref().and_then(|one| one.frequency)),
            }))
        };
        let annotation = |(bytes, packets): &(Range<u64>, u64)| {
            json!({
                "core:sample_start": bytes.start / size,
                "core:sample_count": bytes.end.min(len) / size - bytes.start / size,
                "core:label": "lost",
                "core:comment": format!("{} did not come", counted(*packets, "packet")),
            })
        };
        let captures = self.captures.iter().filter(|capture| capture.0 < len);
        let gaps = self.gaps.iter().filter(|(bytes, _)| bytes.start < len);
        Ok(json!({
            "global": without_nulls(json!({
                "core:version": "1.2.0",
                "core:recorder": RECORDER,
                "core:datatype": sample.name,
                "core:num_channels": Some(self.sources).filter(|&sources| sources > 1),
                "core:sample_rate": rate.filter(|&rate| rate >= 1.0),
            })),
            "captures": captures.map(capture).collect::<Value>(),
            "annotations": gaps.map(annotation).collect::<Value>(),
        }))
    }
}

fn without_nulls(mut object: Value) -> Value {
    if let Some(fields) = object.as_object_mut() {
        fields.retain(|_, value| !value.is_null());
    }
    object
}
