//! How training on the CPU scales: with the batch, with the depth, and with other processes. It needs Linux.
//!
//! ```text
//! cargo bench --bench scaling
//! ```
//!
//! Each measurement is a process of its own, so that it has its own peak of memory.

use soklyn::prelude::*;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const ROUNDS: usize = 5;
const ROUND: Duration = Duration::from_secs(1);

network! {
    struct Mlp<const WIDTH: usize>(layers: usize = 2): [WIDTH] -> [WIDTH] {
        repeat layers - 1 { Dense(WIDTH), Relu }, Dense(WIDTH),
    }
}

struct Case {
    rows: usize,
    width: usize,
    layers: usize,
    train: fn(usize) -> Result<()>,
}

const fn case<const ROWS: usize, const WIDTH: usize>(layers: usize) -> Case {
    Case { rows: ROWS, width: WIDTH, layers, train: train::<ROWS, WIDTH> }
}

const CASES: [Case; 4] = [case::<256, 256>(4), case::<2560, 256>(4), case::<256, 256>(40), case::<512, 2048>(3)];

/// Prints steps a second, the peak of memory in bytes, and the clock ticks that a fifth of a second of rest used.
fn train<const ROWS: usize, const WIDTH: usize>(layers: usize) -> Result<()> {
    let device = Device::cpu();
    let values = (0..ROWS * WIDTH).map(|index| (index as f32).sin());
    let x = Batch::<ROWS, D1<WIDTH>>::from_slice(&device, &values.collect::<Vec<_>>())?;
    let mut trainer = Trainer::new(&Mlp::<WIDTH>::with(&device, 0, layers)?, Mse, Adam(1e-3))?;
    trainer.step(&x, &x)?;
    let (start, mut steps) = (Instant::now(), 0.0);
    while start.elapsed() < ROUND {
        trainer.step(&x, &x)?;
        steps += 1.0;
    }
    let (rate, before) = (steps / start.elapsed().as_secs_f64(), ticks()?);
    std::thread::sleep(ROUND / 5);
    let status = std::fs::read_to_string("/proc/self/status")?;
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.split_whitespace().next());
    println!("{rate} {} {}", peak.ok_or("there is no VmHWM")?.parse::<u64>()? << 10, ticks()? - before);
    Ok(())
}

/// The processor time of this process, in user and in system mode.
fn ticks() -> Result<u64> {
    let stat = std::fs::read_to_string("/proc/self/stat")?;
    stat.split(' ').skip(13).take(2).map(|field| Ok(field.parse::<u64>()?)).sum()
}

/// The sums of what [`train`] prints, over processes that run at once.
fn run_together(case: usize, processes: usize) -> Result<[f64; 3]> {
    let mut command = Command::new(std::env::current_exe()?);
    command.args(["--case", &case.to_string()]).stdout(Stdio::piped());
    let children = (0..processes).map(|_| command.spawn()).collect::<std::io::Result<Vec<_>>>()?;
    let mut sums = [0.0; 3];
    for child in children {
        let output = child.wait_with_output()?;
        output.status.success().then_some(()).ok_or("a measurement failed")?;
        for (sum, figure) in sums.iter_mut().zip(String::from_utf8(output.stdout)?.split_whitespace()) {
            *sum += figure.parse::<f64>()?;
        }
    }
    Ok(sums)
}

fn main() -> Result<()> {
    if let [_, flag, number] = &std::env::args().collect::<Vec<_>>()[..]
        && flag == "--case"
    {
        let case = CASES.get(number.parse::<usize>()?).ok_or("there is no such case")?;
        return (case.train)(case.layers);
    }
    let runs = [(0, 1), (1, 1), (2, 1), (3, 1), (0, 4)];
    let mut rounds = runs.map(|_| Vec::new());
    for _ in 0..ROUNDS {
        for (&(case, processes), rounds) in runs.iter().zip(&mut rounds) {
            rounds.push(run_together(case, processes)?);
        }
    }
    let medians = rounds.map(|mut rounds| *rounds.select_nth_unstable_by(ROUNDS / 2, |a, b| a[0].total_cmp(&b[0])).1);
    println!("{}\n\n| Layers | Width | Batch | Step, ms | Peak, MB | Essential, MB |", Device::cpu());
    println!("|---:|---:|---:|---:|---:|---:|");
    for (&Case { rows, width, layers, .. }, [rate, peak, _]) in CASES.iter().zip(medians) {
        // Parameters, gradients, Adam's two moments, and each layer's input.
        let essential = 4 * layers * (4 * (width + 1) * width + rows * width);
        let (step, peak, essential) = (1e3 / rate, peak / 1e6, essential as f64 / 1e6);
        println!("| {layers} | {width} | {rows} | {step:.2} | {peak:.1} | {essential:.1} |");
    }
    let [[alone, _, idle], .., [crowded, ..]] = medians;
    println!("\nFour processes take {:.2} times as many steps as one. At rest one used {idle} ticks.", crowded / alone);
    Ok(())
}
