//! What data handling costs: reading a table at two sizes, and an epoch of `fit` beside its bare steps.
//!
//! ```text
//! cargo bench --bench data -- [FOLDER WITH FASHION-MNIST]
//! ```

use soklyn::prelude::*;
use std::time::Instant;

const PENGUINS: &str = include_str!("../examples/data/penguins.csv");
const ROUNDS: usize = 5;

network! { struct Mlp: [784] -> [10] { Dense(256), Relu, Dense(128), Relu, Dense(100), Relu, Dense(10) } }

fn main() -> soklyn::Result<()> {
    [300, 3000].into_iter().try_for_each(read_table)?;
    let folder = std::env::args().skip(1).find(|argument| !argument.starts_with("--"));
    train_epochs(folder.as_deref().unwrap_or("/usr/share/datasets/fashion-mnist"))
}

fn seconds<T>(work: impl FnOnce() -> soklyn::Result<T>) -> soklyn::Result<f64> {
    let start = Instant::now();
    work().map(|_| start.elapsed().as_secs_f64())
}

/// Parses, fits and encodes so many copies of the penguins. The peak only grows, so smaller tables must come first.
fn read_table(copies: usize) -> soklyn::Result<()> {
    let (header, rows) = PENGUINS.split_once('\n').unwrap_or_default();
    let text = format!("{header}\n{}", rows.repeat(copies));
    let time = seconds(|| {
        let table = Table::parse("penguins.csv", text.as_bytes())?;
        Encoder::classification(&table, "species")?.samples::<u32>(&table)
    })?;
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).map_or("unknown", str::trim);
    println!("a table of {} rows: {time:.3} s, peak memory {peak}", rows.lines().count() * copies);
    Ok(())
}

fn train_epochs(folder: &str) -> soklyn::Result<()> {
    let (device, (data, _)) = (Device::best()?, Pairs::mnist(folder)?);
    let loader = || Loader::<128, Sample<D1<784>>, Sample<D0, u32>>::shuffled(&device, data.clone(), 0);
    let mut loaders = [loader()?, loader()?.streaming(), loader()?.flip().crop(2)];
    println!("the first pass, with the upload: {:.3} s", seconds(|| loaders[0].for_each(0, |_, _| Ok(())))?);
    let mut batches = Vec::new();
    loaders[0].for_each(0, |x, y| {
        batches.push((Batch::from_slice(&device, &x.to_vec()?)?, Batch::from_slice(&device, &y.to_vec()?)?));
        Ok(())
    })?;

    let mut trainer = Trainer::new(&Mlp::new(&device, 0)?, CrossEntropy, Adam(1e-3))?;
    let mut times = [[0.0; ROUNDS]; 4];
    for round in 0..ROUNDS {
        let bare = || batches.iter().try_for_each(|(x, y)| trainer.step(x, y)).and_then(|()| trainer.loss());
        times[0][round] = seconds(bare)?;
        for (loader, times) in loaders.iter_mut().zip(&mut times[1..]) {
            times[round] = seconds(|| trainer.fit(loader, 1).quiet().run())?;
        }
    }
    let medians = times.map(|mut rounds| *rounds.select_nth_unstable_by(ROUNDS / 2, f64::total_cmp).1);
    println!("an epoch on {device}, as the median of {ROUNDS}:");
    for (name, time) in ["bare steps", "fit", "fit, streaming", "fit, flipped and cropped"].iter().zip(medians) {
        println!("  {name}: {time:.3} s ({:+.1}%)", (time / medians[0] - 1.0) * 100.0);
    }
    Ok(())
}
