//! `edges DECODER TRACE [FILE OFFSET SIZE ADDRESS]...` fills a coverage map from raw Intel PT trace
//! without return compression, and prints how many of its entries were hit.

use std::fs;

use anyhow::{Context, Result, anyhow, bail};
use iptr_edge_analyzer::control_flow_handler::fuzz_bitmap::FuzzBitmapControlFlowHandler;
use iptr_edge_analyzer::{EdgeAnalyzer, ReadMemory};
use ptcov::{PtCoverageDecoderBuilder, PtImage};

const MAP_SIZE: usize = 1 << 20;

/// Pieces of code, each with its address.
struct Code(Vec<(u64, Vec<u8>)>);

impl ReadMemory for Code {
    type Error = std::io::Error;

    fn at_decode_begin(&mut self) -> std::io::Result<()> {
        Ok(())
    }

    fn read_memory<T>(&mut self, at: u64, size: usize, take: impl FnOnce(&[u8]) -> T) -> std::io::Result<T> {
        let rest = self.0.iter().filter_map(|(start, bytes)| bytes.get(at.checked_sub(*start)? as usize..));
        let rest = { rest }.find(|rest| !rest.is_empty()).ok_or(std::io::ErrorKind::NotFound)?;
        Ok(take(&rest[..size.min(rest.len())]))
    }
}

fn section([file, offset, size, address]: &[String; 4]) -> Result<(u64, Vec<u8>)> {
    let bytes = fs::read(file)?;
    let rest = bytes.get(offset.parse()?..).context("the offset is past the end of the file")?;
    Ok((address.parse()?, rest[..rest.len().min(size.parse()?)].to_vec()))
}

fn main() -> Result<()> {
    let args: Vec<_> = std::env::args().collect();
    let [_, decoder, trace, sections @ ..] = &args[..] else { bail!("a decoder and a trace are needed") };
    let code = Code(sections.as_chunks().0.iter().map(section).collect::<Result<_>>()?);
    let (trace, mut map) = (fs::read(trace)?, vec![0; MAP_SIZE]);
    match decoder.as_str() {
        "iptr-edge-analyzer" => {
            let mut analyzer = EdgeAnalyzer::new(FuzzBitmapControlFlowHandler::new(&mut map[..], None), code);
            iptr_decoder::decode(&trace, Default::default(), &mut analyzer).map_err(|it| anyhow!("{it}"))?;
        }
        "ptcov" => {
            let images: Vec<_> =
                code.0.iter().map(|(address, bytes)| PtImage::new(bytes, *address)).collect();
            let mut decoder = PtCoverageDecoderBuilder::new().images(&images).build();
            decoder.coverage(&trace, &mut map).map_err(|it| anyhow!("{it:?}"))?;
        }
        _ => bail!("'{decoder}' is neither iptr-edge-analyzer nor ptcov"),
    }
    println!("{}", map.iter().filter(|&&hits| hits != 0).count());
    Ok(())
}
