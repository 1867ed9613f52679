//! An output for each of a pattern's arrays. All see the same blocks, so their files end at the
//! same keys.

use std::path::Path;
use std::sync::{Arc, Mutex};

use anyhow::{Result, anyhow};
use rawlane::{Block, Pattern, ReceiverBuilder, Segment};

use super::names::resumed_number;
use super::spool::USUAL_MEMORY;
use super::{Prepared, Settings, Watch, Writer};
use crate::files::{Roles, of_arrays};
use crate::status;
use crate::threads::lock;

pub struct Outputs(Vec<Prepared>);

impl Outputs {
    pub fn open(
        path: &Path,
        pattern: Option<&Pattern>,
        settings: &Settings,
        roles: &Roles,
    ) -> Result<Self> {
        let paths = of_arrays(path, pattern);
        let (Some(pattern), 2..) = (pattern, paths.len()) else {
            return Ok(Self(vec![Prepared::open(path, settings, roles)?]));
        };
        let widest = pattern.row_lens().iter().copied().max().unwrap_or(1);
        let resumed = paths.iter().filter(|_| roles.resumes());
        let least_number = resumed.map(|path| resumed_number(path)).max().unwrap_or(0);
        let open = |(array, path): (usize, &Path)| {
            let own = Settings {
                array: Some(array),
                least_number,
                rotation: (settings.rotation).scaled(pattern.row_lens()[array], widest),
                memory: Some(
                    settings.memory.unwrap_or(usize::MAX).min(2 * USUAL_MEMORY) / paths.len(),
                ),
                sigmf: settings.sigmf.clone(),
                ..*settings
            };
            Prepared::open(path, &own, roles)
        };
        let all = paths.iter().map(AsRef::as_ref).enumerate().map(open);
        let mut all = all.collect::<Result<Vec<_>>>()?;
        // The earlier recording stays whole until there are bytes to replace it with.
        if all.iter().any(|one| one.output.would_replace()) {
            all.iter_mut().for_each(|one| one.is_live = false);
        }
        all[0]
            .watch()
            .include(all[1..].iter().map(Prepared::watch).collect());
        Ok(Self(all))
    }

    pub fn attach(&self, builder: ReceiverBuilder) -> ReceiverBuilder {
        self.0[0].attach(builder)
    }

    /// Of all together.
    pub fn watch(&self) -> Arc<Watch> {
        self.0[0].watch()
    }

    /// As [`Prepared::start`]. `before_claim` runs once, before any of them is touched.
    pub fn start(
        self,
        watch: impl FnMut(&Block) + Send + 'static,
        before_claim: impl FnOnce() -> Result<()> + Send + 'static,
    ) -> Result<Writers> {
        let (hook, mut watch) = (Arc::new(Mutex::new(Ok(Some(before_claim)))), Some(watch));
        let start = |output: Prepared| {
            let (hook, mut watch) = (Arc::clone(&hook), watch.take());
            let claim = move || {
                let mut hook = lock(&hook);
                let outcome = match &mut *hook {
                    Ok(hook) => hook.take().map_or(Ok(()), |hook| hook()),
                    Err(failure) => return Err(anyhow!("{failure}")),
                };
                outcome.inspect_err(|failure| *hook = Err(format!("{failure:#}")))
            };
            output.start(
                move |block| watch.iter_mut().for_each(|watch| watch(block)),
                claim,
            )
        };
        self.0
            .into_iter()
            .map(start)
            .collect::<Result<_>>()
            .map(Writers)
    }
}

pub struct Writers(Vec<Writer>);

impl Writers {
    pub fn write(&self, block: Block) {
        let block = Arc::new(block);
        self.0.iter().for_each(|one| one.write(Arc::clone(&block)));
    }

    pub fn flush(&self) {
        self.0.iter().for_each(Writer::flush);
    }

    pub fn has_failed(&self) -> bool {
        self.0.iter().any(Writer::has_failed)
    }

    /// As [`Writer::finish`].
    pub fn finish(self, is_complete: bool, last: Option<&Segment>) -> (Vec<String>, Result<()>) {
        let finished = self.0.into_iter().map(|one| one.finish(is_complete, last));
        let (warnings, results): (Vec<_>, Vec<_>) = finished.unzip();
        (
            warnings.into_iter().flatten().collect(),
            status::all(results),
        )
    }
}
