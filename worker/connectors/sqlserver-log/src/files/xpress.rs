//! One block of LZ77 with Huffman codes, as Microsoft's [MS-XCA] specifies it.

use crate::bytes::Fields;

const SYMBOLS: usize = 512;
const CODE_BITS_MAX: u32 = 15;
const MATCH_BYTES_MIN: usize = 3;

/// Fills `out`. `None` if the block is malformed.
pub fn decompress(block: &[u8], out: &mut [u8]) -> Option<()> {
    let (lengths, body) = block.split_at_checked(SYMBOLS / 2)?;
    let codes = Codes::new(lengths)?;
    let (mut bits, mut filled) = (Bits::new(body), 0);
    while filled < out.len() {
        let (symbol, length) = codes.find(bits.next);
        bits.take(length);
        let Some(pair) = symbol.checked_sub(256) else {
            out[filled] = symbol as u8;
            filled += 1;
            continue;
        };
        let len = bits.match_length(pair & 15)? + MATCH_BYTES_MIN;
        let distance = (1 << (pair >> 4)) + bits.take(pair as u32 >> 4) as usize;
        let (from, end) = (filled.checked_sub(distance)?, filled + len);
        (end <= out.len()).then_some(())?;
        // A match may overlap itself, so each pass copies only what is there already.
        while filled < end {
            let count = (filled - from).min(end - filled);
            out.copy_within(from..from + count, filled);
            filled += count;
        }
    }
    Some(())
}

/// For each value of the next bits, the symbol that they begin with and the length of its code.
struct Codes {
    entries: Vec<u16>,
    bits: u32,
}

impl Codes {
    fn new(packed: &[u8]) -> Option<Self> {
        let length_of = |symbol: usize| u32::from(packed[symbol / 2] >> (symbol % 2 * 4) & 15);
        let mut symbols: Vec<_> = (0..SYMBOLS).map(|symbol| (length_of(symbol), symbol)).collect();
        symbols.retain(|(length, _)| *length > 0);
        symbols.sort_unstable();
        let bits = symbols.last()?.0;
        let share: usize = symbols.iter().map(|(length, _)| 1 << (CODE_BITS_MAX - length)).sum();
        (share == 1 << CODE_BITS_MAX).then_some(())?;
        let mut entries = Vec::with_capacity(1 << bits);
        for (length, symbol) in symbols {
            entries.resize(entries.len() + (1 << (bits - length)), (symbol as u16) << 4 | length as u16);
        }
        Some(Self { entries, bits })
    }

    #[inline]
    fn find(&self, next: u32) -> (usize, u32) {
        let entry = self.entries[(next >> (32 - self.bits)) as usize];
        (usize::from(entry >> 4), u32::from(entry & 15))
    }
}

/// Bits come in 16-bit words, between which stand the bytes of long lengths.
struct Bits<'a> {
    body: &'a [u8],
    position: usize,
    next: u32,
    /// How many bits of `next` are valid beyond its first 16.
    spare: i32,
}

impl<'a> Bits<'a> {
    fn new(body: &'a [u8]) -> Self {
        let mut bits = Self { body, position: 0, next: 0, spare: 16 };
        bits.next = bits.word() << 16 | bits.word();
        bits
    }

    /// The reader runs a little ahead of the last code.
    #[inline]
    fn word(&mut self) -> u32 {
        self.position += 2;
        self.body.u16_at(self.position - 2).unwrap_or_default().into()
    }

    #[inline]
    fn take(&mut self, count: u32) -> u32 {
        let taken = (u64::from(self.next) >> (32 - count)) as u32;
        self.next <<= count;
        self.spare -= count as i32;
        if self.spare < 0 {
            self.next |= self.word() << -self.spare;
            self.spare += 16;
        }
        taken
    }

    #[inline]
    fn match_length(&mut self, nibble: usize) -> Option<usize> {
        if nibble < 15 {
            return Some(nibble);
        }
        self.position += 1;
        match self.body.u8_at(self.position - 1)? {
            u8::MAX => Some(self.word() as usize).filter(|length| *length >= 15),
            more => Some(15 + usize::from(more)),
        }
    }
}
