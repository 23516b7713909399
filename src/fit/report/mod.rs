//! The files that show how training went.

pub(super) mod csv;
pub(super) mod curves;
pub(super) mod events;
pub(super) mod matrix;
mod svg;

use super::History;
use crate::Result;
use events::EventFile;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

/// Short epochs would otherwise spend their time on rewriting the table and the plot.
const REWRITE_EVERY: Duration = Duration::from_secs(2);

/// A folder whose files follow a run.
pub(super) struct Log {
    folder: PathBuf,
    events: EventFile,
    rewritten: Instant,
}

impl Log {
    pub(super) fn open(folder: &Path, history: &History) -> Result<Self> {
        Ok(Self { events: EventFile::create(folder, history)?, folder: folder.into(), rewritten: Instant::now() })
    }

    /// Adds the last epoch.
    pub(super) fn add(&mut self, history: &History) -> Result<()> {
        history.epochs.last().map_or(Ok(()), |epoch| self.events.append(epoch))?;
        if self.rewritten.elapsed() < REWRITE_EVERY { Ok(()) } else { self.rewrite(history) }
    }

    pub(super) fn rewrite(&mut self, history: &History) -> Result<()> {
        self.rewritten = Instant::now();
        history.save_csv(self.folder.join("history.csv"))?;
        history.save_svg(self.folder.join("history.svg"))
    }
}
