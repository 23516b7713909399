//! The functions that a device has compiled in this process.

use super::Function;
use crate::Result;
use parking_lot::Mutex;
use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

/// Past this many functions, those that no program uses are dropped.
const MOST_KEPT: usize = 512;
/// The compilers recurse deeply, and expect a main thread's stack.
const STACK_BYTES: usize = 16 << 20;

/// Compiled functions of type `T`.
pub struct Library<T>(Mutex<HashMap<Function, Arc<T>>>);

impl<T> Default for Library<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T: Send + Sync> Library<T> {
    /// The compiled form of each function. Those that are new are built on all cores.
    pub fn get(&self, functions: &[Function], build: impl Fn(&Function) -> Result<T> + Sync) -> Result<Vec<Arc<T>>> {
        let known: Vec<_> = functions.iter().map(|function| self.0.lock().get(function).cloned()).collect();
        let missing: Vec<_> = (0..functions.len()).filter(|&index| known[index].is_none()).collect();
        let results = Mutex::new(known.into_iter().map(|known| known.map(Ok)).collect::<Vec<_>>());

        let next = AtomicUsize::new(0);
        let work = || {
            while let Some(&index) = missing.get(next.fetch_add(1, Ordering::Relaxed)) {
                let built = build(&functions[index]).map(Arc::new);
                if let Ok(built) = &built {
                    self.keep(&functions[index], built);
                }
                results.lock()[index] = Some(built);
            }
        };
        let threads = if missing.is_empty() { 0 } else { thread::available_parallelism().map_or(1, usize::from) };
        thread::scope(|scope| {
            let start = |_| thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, work).ok();
            if (0..threads.min(missing.len())).filter_map(start).count() == 0 {
                work();
            }
        });
        results.into_inner().into_iter().flatten().collect()
    }

    fn keep(&self, function: &Function, built: &Arc<T>) {
        let mut kept = self.0.lock();
        if kept.len() >= MOST_KEPT {
            kept.retain(|_, built| Arc::strong_count(built) > 1);
        }
        kept.insert(function.clone(), built.clone());
    }
}
