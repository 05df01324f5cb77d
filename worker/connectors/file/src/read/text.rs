//! A window of UTF-8 text that moves through a file.

use std::io::{self, BufReader, ErrorKind, Read};

use encoding_rs::Encoding;
use encoding_rs_rw::{DecodingReader, MalformedError};
use tailrace_crds::Size;
use tailrace_location::{FileInfo, store_error};
use tailrace_model::{Error, Result};

use super::{Codec, Folder};
use crate::record::{Flaw, Place};

const WINDOW_BYTES: usize = 256 << 10;

/// Why no more text will come.
enum Ending {
    Whole,
    /// The file may grow.
    Open,
    /// Within a compressed stream that may grow.
    Cut,
    /// Reported only once the text before it has been used.
    Fault(io::Error),
}

pub struct Text {
    pub path: String,
    decoder: DecodingReader<BufReader<Box<dyn Read + Send>>>,
    buffer: Vec<u8>,
    start: usize,
    end: usize,
    /// The line on which the window begins.
    pub line: u64,
    ending: Option<Ending>,
    is_whole: bool,
    is_compressed: bool,
    size_max: Size,
}

impl Text {
    pub fn open(
        folder: &Folder,
        file: &FileInfo,
        encoding: &'static Encoding,
        is_whole: bool,
    ) -> Result<Self> {
        let raw = folder.store.read(file, 0..file.size)?;
        let codec = Codec::of(&file.path).filter(|_| file.size > 0).map(|(codec, _)| codec);
        let is_compressed = codec.is_some();
        let bytes: Box<dyn Read + Send> = match codec {
            Some(Codec::Gzip) => Box::new(flate2::read::MultiGzDecoder::new(raw)),
            Some(Codec::Zstd) => Box::new(zstd::Decoder::new(raw).map_err(Error::internal)?),
            None => raw,
        };
        // Most change files are far smaller than a window.
        let window =
            if is_compressed { WINDOW_BYTES } else { (3 * file.size + 64).min(WINDOW_BYTES as u64) as usize };
        let mut text = Self {
            path: file.path.clone(),
            decoder: DecodingReader::new(BufReader::with_capacity(window, bytes), encoding.new_decoder()),
            buffer: vec![0; window],
            start: 0,
            end: 0,
            line: 1,
            ending: None,
            is_whole,
            is_compressed,
            size_max: folder.record_size_max,
        };
        text.fill();
        Ok(text)
    }

    #[inline]
    pub fn window(&self) -> &[u8] {
        &self.buffer[self.start..self.end]
    }

    /// Whether the window reaches the end of a file that will not grow.
    pub fn is_final(&self) -> bool {
        matches!(self.ending, Some(Ending::Whole))
    }

    /// Whether the window reaches the end of what has been written.
    pub fn is_drained(&self) -> bool {
        matches!(self.ending, Some(Ending::Whole | Ending::Open))
    }

    /// Moves past a record that spans this many line endings.
    #[inline]
    pub fn advance(&mut self, bytes: usize, lines: u64) -> Result<()> {
        self.refuse_beyond_limit(bytes)?;
        self.start += bytes;
        self.line += lines;
        Ok(())
    }

    /// Widens a window that holds less than a record, and says whether there was more.
    pub fn widen(&mut self) -> Result<bool> {
        self.refuse_beyond_limit(self.window().len())?;
        match &self.ending {
            Some(Ending::Fault(error)) => return Err(self.explain(error)),
            Some(_) => return Ok(false),
            None => {}
        }
        self.buffer.copy_within(self.start..self.end, 0);
        (self.start, self.end) = (0, self.end - self.start);
        // Doubling keeps the time linear, although a record is scanned again from its start.
        let wanted = (2 * self.end).min(self.size_max.bytes() + WINDOW_BYTES);
        self.buffer.resize(wanted.max(self.buffer.len()), 0);
        self.fill();
        Ok(true)
    }

    fn fill(&mut self) {
        while self.end < self.buffer.len() && self.ending.is_none() {
            let room = &mut self.buffer[self.end..];
            // A compressed stream marks its own end.
            let ends_here = self.is_whole || self.is_compressed;
            match if ends_here { self.decoder.read(room) } else { self.decoder.unfused().read(room) } {
                Ok(0) => self.ending = Some(if ends_here { Ending::Whole } else { Ending::Open }),
                Ok(count) => self.end += count,
                Err(error) if error.kind() == ErrorKind::UnexpectedEof && !self.is_whole => {
                    self.ending = Some(Ending::Cut)
                }
                Err(error) => self.ending = Some(Ending::Fault(error)),
            }
        }
    }

    #[inline]
    fn refuse_beyond_limit(&self, bytes: usize) -> Result<()> {
        if bytes <= self.size_max.bytes() {
            return Ok(());
        }
        let cause = format!("the record is larger than {}", self.size_max);
        let remedy = "look for a quote that is not closed or a wrong delimiter, or raise file.maxRecordSize";
        Err(Flaw::new(cause, remedy).at(&self.path, Place { line: self.line, record: 0 }))
    }

    fn explain(&self, error: &io::Error) -> Error {
        let flaw = if MalformedError::wrapped_in(error).is_some() {
            Flaw::new(
                "the bytes are not text in the file's encoding",
                "save the file as UTF-8, or set format.csv.encoding",
            )
        } else {
            Flaw::new(format!("the file cannot be decompressed: {error}"), "replace it with a sound copy")
        };
        let line = self.line + memchr::memchr_iter(b'\n', self.window()).count() as u64;
        store_error(error).unwrap_or_else(|| flaw.at(&self.path, Place { line, record: 0 }))
    }
}
