//! The text of call chains, which repeat the same few addresses.

use rustc_hash::FxHashMap;
use synth::Place;

use super::columns::Columns;
use super::fields::Fields;

/// How many addresses are remembered before all are forgotten.
const REMEMBERED: usize = 1 << 15;

#[derive(Default)]
pub struct Chains {
    frames: FxHashMap<(Place, Fields), Box<[u8]>>,
    text: Vec<u8>,
}

impl Chains {
    pub fn text(&mut self, chain: impl Iterator<Item = Place>, fields: Fields, columns: &Columns) -> &[u8] {
        if self.frames.len() > REMEMBERED {
            self.frames.clear();
        }
        self.text.clear();
        for place in chain {
            if let Some(lines) = self.frames.get(&(place, fields)) {
                self.text.extend_from_slice(lines);
            } else {
                let start = self.text.len();
                columns.frames(&mut self.text, fields, place);
                self.frames.insert((place, fields), self.text[start..].into());
            }
        }
        &self.text
    }
}
