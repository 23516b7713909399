//! Damaged files, many threads, and a process killed while it saves.

use crate::checkpoints::elaborate;
use crate::common::{Random, Scratch, on_every_device};
use crate::memory::LARGEST;
use crate::support::{Stateful, child, child_argument, labelled, train};
use soklyn::Result;
use soklyn::prelude::*;
use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::sync::Barrier;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

fn mutated(original: &[u8], random: &mut Random) -> Vec<u8> {
    const WORDS: [&str; 12] =
        ["0", "-1", "4294967296", "18446744073709551615", "1e400", "null", "[]", "\"", "F16", "BOOL", "F4", "NaN"];
    let header = u64::from_le_bytes(original[..8].try_into().unwrap()) as usize;
    let mut bytes = original.to_vec();
    let anywhere = random.below(bytes.len());
    match random.below(5) {
        0 => bytes.truncate(anywhere),
        1 => bytes[anywhere] = random.below(256) as u8,
        2 => bytes[random.below(8)] ^= 1 << random.below(8),
        3 => (0..8).for_each(|_| bytes[8 + header + random.below(original.len() - 8 - header)] = 0xff),
        // One word of the header becomes another, and the length is mended, so that the parser gets further.
        _ => {
            let words: Vec<&[u8]> = original[8..8 + header]
                .chunk_by(|a, b| a.is_ascii_alphanumeric() == b.is_ascii_alphanumeric())
                .collect();
            let (chosen, mut changed) = (random.below(words.len()), words.clone());
            changed[chosen] = WORDS[random.below(WORDS.len())].as_bytes();
            let text = changed.concat();
            bytes = [&(text.len() as u64).to_le_bytes()[..], &text, &original[8 + header..]].concat();
        }
    }
    bytes
}

#[test]
fn damaged_files_cause_no_panic_and_no_large_allocation() -> Result<()> {
    let device = Device::cpu();
    let (net, (x, y), mut random) = (Stateful::new(&device, 0)?, labelled(&device, 0)?, Random(0));
    let mut trainer = elaborate(&net).precision(Precision::F16).build()?;
    train(&mut trainer, 0..3)?;
    let half = net.params().to_weights()?.with_precision(Precision::F16)?;
    let originals = [net.to_bytes()?, half.to_bytes(), trainer.checkpoint()?.to_bytes()];
    let (mut parsed, mut loaded, mut restored) = (0, 0, 0);
    LARGEST.set(0);
    for round in 0..1500 {
        let bytes = mutated(&originals[round % 3], &mut random);
        let Ok(weights) = Weights::from_bytes(&bytes) else { continue };
        parsed += 1;
        loaded += usize::from(Stateful::from_bytes(&device, &bytes).is_ok());
        let adapted = weights.clone().transpose(|name| name.ends_with("first.weight"));
        if let Ok(adapted) = adapted.and_then(|weights| weights.with_precision(Precision::Bf16)) {
            Weights::from_bytes(&adapted.to_bytes())?;
        }
        let before = trainer.checkpoint()?.to_bytes();
        if trainer.restore_from(&weights).is_ok() {
            restored += 1;
            trainer.observe(1.0);
            trainer.step(&x, &y)?;
            let _ = (trainer.loss(), trainer.learning_rate());
        } else {
            assert!(trainer.checkpoint()?.to_bytes() == before, "round {round}: a refused file changed the trainer");
        }
    }
    assert!(restored > 20 && loaded > restored && parsed > loaded, "{parsed}, {loaded} and {restored} got through");
    assert!(LARGEST.get() < 1 << 20, "{} bytes were allocated at once", LARGEST.get());
    Ok(())
}

fn no_prediction_sees_half_a_step(device: &Device) -> Result<()> {
    const THREADS: usize = 8;
    let steps = if *device == Device::cpu() { 200 } else { 10 };
    let (net, (x, _)) = (Stateful::new(device, 0)?, labelled(device, 0)?);
    let twin = net.duplicate()?;
    let mut trainer = Trainer::new(&twin, CrossEntropy, Adam(0.01))?;
    let mut whole = vec![twin.forward(&x)?.to_vec()?];
    for step in 0..steps {
        train(&mut trainer, step..step + 1)?;
        whole.push(twin.forward(&x)?.to_vec()?);
    }

    let (start, done, predictions) = (Barrier::new(THREADS + 1), AtomicBool::new(false), AtomicUsize::new(0));
    let predict = |with_forward: bool| -> Result<()> {
        start.wait();
        let (mut predictor, mut seen) = (Predictor::new(&net)?, 0);
        loop {
            let is_last = done.load(SeqCst);
            let output = if with_forward { net.forward(&x)?.to_vec()? } else { predictor.run(&x)?.to_vec()? };
            seen += whole[seen..].iter().position(|known| *known == output).expect("it is from no later whole step");
            predictions.fetch_add(1, SeqCst);
            if is_last {
                assert_eq!(seen, steps);
                return Ok(());
            }
            std::thread::yield_now();
        }
    };
    let mut trainer = Trainer::new(&net, CrossEntropy, Adam(0.01))?;
    std::thread::scope(|scope| {
        let threads: Vec<_> = (0..THREADS).map(|number| scope.spawn(move || predict(number % 2 == 0))).collect();
        start.wait();
        let trained = (0..steps).try_for_each(|step| {
            // Waiting for a prediction makes the two overlap, even on one core.
            let earlier = predictions.load(SeqCst);
            while predictions.load(SeqCst) == earlier && !threads.iter().any(|thread| thread.is_finished()) {
                std::thread::yield_now();
            }
            train(&mut trainer, step..step + 1)
        });
        done.store(true, SeqCst);
        threads.into_iter().try_for_each(|thread| thread.join().unwrap()).and(trained)
    })
}

on_every_device!(no_prediction_sees_half_a_step);

#[test]
fn a_kill_during_save_never_harms_the_checkpoint() -> Result<()> {
    network! { struct Large: [300] -> [300] { Dense(300) } }
    let net = Large::new(&Device::cpu(), 0)?;
    let mut trainer = Trainer::<1, _, _>::new(&net, Mse, Adam(1e-3))?;
    let checkpoint = trainer.checkpoint()?;
    if let Some(path) = child_argument() {
        // Writing is all that it does, so the kill finds it writing. It ends by itself if the parent has gone.
        return (0..10_000).try_for_each(|_| checkpoint.save(&path).map(|()| println!("saved")));
    }
    let (scratch, mut random) = (Scratch::new(), Random(0));
    let path = scratch.join("run");
    for _ in 0..6 {
        let mut command = child("hard_use::a_kill_during_save_never_harms_the_checkpoint", path.to_str().unwrap(), "");
        let mut saver = command.stdout(Stdio::piped()).spawn()?;
        let mut lines = BufReader::new(saver.stdout.take().unwrap()).lines();
        assert!(lines.any(|line| line.unwrap().ends_with("saved")));
        std::thread::sleep(std::time::Duration::from_micros(random.below(5000) as u64));
        saver.kill()?;
        saver.wait()?;
        assert!(std::fs::read(&path)? == checkpoint.to_bytes());
        trainer.restore(&path)?;
    }
    Ok(())
}
