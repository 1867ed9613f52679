//! Files that are made beside the output when they are first needed, unless the user names them.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::{Context, Result};

use super::{Reserved, Role, Roles, SideFile, is_stream};

/// The gap list, or the capture of unplaced packets. Threads share it.
#[derive(Clone)]
pub struct ExtraFile {
    pub file: SideFile,
    pub is_named: bool,
    beside: Beside,
    is_claimed: Arc<AtomicBool>,
}

impl ExtraFile {
    /// `others` are the files that it may lie beside, the best first.
    pub fn open(
        role: Role,
        path: Option<&Path>,
        others: [Option<&Path>; 2],
        roles: &Roles,
    ) -> Result<Self> {
        Ok(Self {
            file: roles.side_file(path, role)?,
            is_named: path.is_some(),
            beside: Beside::new(role, others, roles),
            is_claimed: Arc::default(),
        })
    }

    pub fn has_place(&self) -> bool {
        self.is_named || self.beside.has_place()
    }

    /// The recording begins, so earlier ones give way.
    pub fn claim(&self) -> Result<()> {
        let clear = |file: &mut Reserved| {
            file.clear()
                .with_context(|| format!("cannot replace {:?}", file.path()))
        };
        self.beside.claim()?;
        self.file.with(clear).transpose()?;
        self.is_claimed.store(true, Relaxed);
        Ok(())
    }

    pub fn is_claimed(&self) -> bool {
        self.is_claimed.load(Relaxed)
    }

    /// Makes it if it was not named, and writes its first bytes. `None` once it is closed.
    pub fn begin(
        &self,
        write: impl FnOnce(&mut Reserved) -> io::Result<()>,
    ) -> Option<(PathBuf, io::Result<()>)> {
        if !self.is_named {
            match self.beside.create() {
                (_, Ok(file)) => self.file.set(file),
                (path, Err(cause)) => return Some((path, Err(cause))),
            }
        }
        self.file.with(|file| (file.path().into(), write(file)))
    }

    /// Waits for a write that has begun, and allows no other. Fails if the file is gone.
    pub fn close(&self) -> io::Result<()> {
        (self.file.close_after(|file| file.check_kept())).unwrap_or(Ok(()))
    }
}

/// One kind of unnamed file, such as `NAME.gaps.csv`, or `NAME.gaps-2.csv` if that is taken.
#[derive(Clone)]
pub struct Beside {
    role: Role,
    /// The file that a new one lies beside, unless all are pipes or devices.
    other: Option<PathBuf>,
    /// Those that were made for the files that this recording replaces.
    older: Vec<SideFile>,
}

impl Beside {
    /// `others` are the files that it may lie beside, the best first.
    pub fn new(role: Role, others: [Option<&Path>; 2], roles: &Roles) -> Self {
        let mut others = (others.into_iter().flatten()).filter(|path| !is_stream(path));
        let replaced = (others.clone()).filter(|other| roles.has_older(other));
        let older = replaced
            .flat_map(|other| names(role, other).take_while(|path| path.exists()))
            .filter(|path| !roles.resumes() && path.is_file() && role.recognises(path))
            .filter_map(|path| roles.side_file(Some(&path), role).ok())
            .collect();
        let other = others.next().map(Into::into);
        Self { role, other, older }
    }

    pub fn has_place(&self) -> bool {
        self.other.is_some()
    }

    /// The recording begins, so the older ones give way.
    pub fn claim(&self) -> Result<()> {
        let clear = |file: &mut Reserved| {
            file.clear()
                .with_context(|| format!("cannot remove {:?}", file.path()))
        };
        self.older
            .iter()
            .try_for_each(|older| older.close_after(clear).unwrap_or(Ok(())))
    }

    /// Nobody asked for this file, so it replaces none.
    pub fn create(&self) -> (PathBuf, io::Result<Reserved>) {
        let create = |path: PathBuf| match Reserved::create_new(&path) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => None,
            file => Some((path, file)),
        };
        let other = self.other.as_deref().unwrap_or("rawlane".as_ref());
        (names(self.role, other).find_map(create)).expect("the names never end")
    }
}

fn names(role: Role, other: &Path) -> impl Iterator<Item = PathBuf> {
    let (name, ending) = match role {
        Role::Gaps => ("gaps", "csv"),
        Role::Unplaced => ("unplaced", "pcapng"),
        _ => ("report", "json"),
    };
    (1_u64..).map(move |attempt| match attempt {
        1 => other.with_extension(format!("{name}.{ending}")),
        _ => other.with_extension(format!("{name}-{attempt}.{ending}")),
    })
}
