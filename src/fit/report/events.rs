//! TensorBoard's event files: `Event` protocol buffers in TFRecord frames.

use crate::fit::{Epoch, History};
use crate::{Error, Result};
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

/// TensorBoard reads files with `tfevents` in their names. A resumed run replaces its own, so no step appears twice.
const FILE_NAME: &str = "events.out.tfevents.soklyn";
static CRC32C: crc::Crc<u32> = crc::Crc::<u32>::new(&crc::CRC_32_ISCSI);

// A field's key is its number times 8, plus 0 for an integer, 1 for a double, 2 for bytes or 5 for a float.
const EVENT_WALL_TIME: u8 = 8 + 1;
const EVENT_STEP: u8 = 2 * 8;
const EVENT_FILE_VERSION: u8 = 3 * 8 + 2;
const EVENT_SUMMARY: u8 = 5 * 8 + 2;
const SUMMARY_VALUE: u8 = 8 + 2;
const VALUE_TAG: u8 = 8 + 2;
const VALUE_SIMPLE: u8 = 2 * 8 + 5;

pub(in crate::fit) struct EventFile {
    path: PathBuf,
    file: File,
}

impl EventFile {
    pub(in crate::fit) fn create(folder: &Path, history: &History) -> Result<Self> {
        let path = folder.join(FILE_NAME);
        let file = fs::create_dir_all(folder).and_then(|()| File::create(&path));
        let mut events = Self { file: file.map_err(|error| Error::file(&path, error))?, path };
        let started_at = history.epochs().first().map_or_else(|| Epoch::new(0).ended_at, |epoch| epoch.ended_at);
        events.write(started_at, &delimited(EVENT_FILE_VERSION, b"brain.Event:2"))?;
        history.epochs().iter().try_for_each(|epoch| events.append(epoch))?;
        Ok(events)
    }

    pub(super) fn append(&mut self, epoch: &Epoch) -> Result<()> {
        let scalar = |(name, value): &(String, f64)| {
            let fields = [&delimited(VALUE_TAG, name.as_bytes())[..], &[VALUE_SIMPLE], &(*value as f32).to_le_bytes()];
            delimited(SUMMARY_VALUE, &fields.concat())
        };
        let summary: Vec<u8> = epoch.values.iter().flat_map(scalar).collect();
        let fields = [vec![EVENT_STEP], varint(epoch.number()), delimited(EVENT_SUMMARY, &summary)];
        self.write(epoch.ended_at, &fields.concat())
    }

    fn write(&mut self, wall_time: f64, fields: &[u8]) -> Result<()> {
        let event = [&[EVENT_WALL_TIME][..], &wall_time.to_le_bytes(), fields].concat();
        let length = (event.len() as u64).to_le_bytes();
        let frame = [&length[..], &masked_crc(&length), &event, &masked_crc(&event)].concat();
        self.file.write_all(&frame).map_err(|error| Error::file(&self.path, error))
    }
}

fn masked_crc(bytes: &[u8]) -> [u8; 4] {
    CRC32C.checksum(bytes).rotate_right(15).wrapping_add(0xa282_ead8).to_le_bytes()
}

fn delimited(key: u8, bytes: &[u8]) -> Vec<u8> {
    [&[key][..], &varint(bytes.len()), bytes].concat()
}

fn varint(mut value: usize) -> Vec<u8> {
    let mut bytes = Vec::new();
    while value >= 0x80 {
        bytes.push(value as u8 | 0x80);
        value >>= 7;
    }
    bytes.push(value as u8);
    bytes
}
