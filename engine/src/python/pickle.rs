//! Writing a pickle, which is the fastest way to have Python build its objects.

use foldhash::HashMap;
use mayflow_protocol::{Error, Result};

/// Names are kept in the pickle's memo, so that a thousand rows share one string for each.
const MAX_REMEMBERED: usize = 256;

/// Python's own names for its opcodes.
pub(super) mod op {
    pub(in crate::python) const PROTO: u8 = 0x80;
    pub(in crate::python) const STOP: u8 = b'.';
    pub(in crate::python) const MARK: u8 = b'(';
    pub(in crate::python) const NONE: u8 = b'N';
    pub(in crate::python) const NEWTRUE: u8 = 0x88;
    pub(in crate::python) const NEWFALSE: u8 = 0x89;
    pub(in crate::python) const BININT: u8 = b'J';
    pub(in crate::python) const BININT1: u8 = b'K';
    pub(in crate::python) const BININT2: u8 = b'M';
    pub(in crate::python) const LONG4: u8 = 0x8B;
    pub(in crate::python) const SHORT_BINBYTES: u8 = b'C';
    pub(in crate::python) const EMPTY_LIST: u8 = b']';
    pub(in crate::python) const EMPTY_TUPLE: u8 = b')';
    pub(in crate::python) const EMPTY_DICT: u8 = b'}';
    pub(in crate::python) const APPEND: u8 = b'a';
    pub(in crate::python) const APPENDS: u8 = b'e';
    pub(in crate::python) const SETITEM: u8 = b's';
    pub(in crate::python) const SETITEMS: u8 = b'u';
    pub(in crate::python) const TUPLE1: u8 = 0x85;
    pub(in crate::python) const TUPLE2: u8 = 0x86;
    pub(in crate::python) const TUPLE3: u8 = 0x87;
    pub(in crate::python) const LONG: u8 = b'L';
    pub(in crate::python) const LONG1: u8 = 0x8A;
    pub(in crate::python) const BINFLOAT: u8 = b'G';
    pub(in crate::python) const BINUNICODE: u8 = b'X';
    pub(in crate::python) const BINBYTES: u8 = b'B';
    pub(in crate::python) const LIST: u8 = b'l';
    pub(in crate::python) const TUPLE: u8 = b't';
    pub(in crate::python) const DICT: u8 = b'd';
    pub(in crate::python) const GLOBAL: u8 = b'c';
    pub(in crate::python) const REDUCE: u8 = b'R';
    pub(in crate::python) const LONG_BINPUT: u8 = b'r';
    pub(in crate::python) const LONG_BINGET: u8 = b'j';
    pub(in crate::python) const POP: u8 = b'0';
    pub(in crate::python) const DUP: u8 = b'2';
}

/// A list, a dict or a tuple is [`begin`](Self::begin), its items, and then its kind of end.
pub(super) struct Pickle {
    bytes: Vec<u8>,
    /// The place in the memo of each name and each global, and where it was written.
    memo: HashMap<Box<[u8]>, (Memo, usize)>,
    next_memo: u32,
}

/// A place in the memo.
#[derive(Clone, Copy)]
pub(super) struct Memo(u32);

impl Pickle {
    pub(super) fn new() -> Self {
        Self { bytes: vec![op::PROTO, 4], memo: HashMap::default(), next_memo: 0 }
    }

    pub(super) fn len(&self) -> usize {
        self.bytes.len()
    }

    /// Forgets what was written since it had this length.
    pub(super) fn truncate(&mut self, length: usize) {
        self.bytes.truncate(length);
        self.memo.retain(|_, (_, at)| *at < length);
    }

    pub(super) fn finish(mut self) -> Vec<u8> {
        self.bytes.push(op::STOP);
        self.bytes
    }

    pub(super) fn none(&mut self) {
        self.bytes.push(op::NONE);
    }

    /// The same object as the last one.
    pub(super) fn again(&mut self) {
        self.bytes.push(op::DUP);
    }

    pub(super) fn bool(&mut self, flag: bool) {
        self.bytes.push(if flag { op::NEWTRUE } else { op::NEWFALSE });
    }

    pub(super) fn int(&mut self, number: i128) {
        match i32::try_from(number) {
            Ok(small) => self.write(op::BININT, &small.to_le_bytes()),
            Err(_) => {
                self.write(op::LONG1, &[size_of::<i128>() as u8]);
                self.bytes.extend_from_slice(&number.to_le_bytes());
            }
        }
    }

    /// An integer of any size, from its decimal digits.
    pub(super) fn digits(&mut self, digits: &str) {
        self.write(op::LONG, digits.as_bytes());
        self.bytes.push(b'\n');
    }

    pub(super) fn float(&mut self, number: f64) {
        self.write(op::BINFLOAT, &number.to_be_bytes());
    }

    /// `text` must be UTF-8, but for lone surrogates.
    #[inline]
    pub(super) fn text(&mut self, text: &[u8]) {
        self.write(op::BINUNICODE, &(text.len() as u32).to_le_bytes());
        self.bytes.extend_from_slice(text);
    }

    pub(super) fn bytes(&mut self, bytes: &[u8]) {
        self.write(op::BINBYTES, &(bytes.len() as u32).to_le_bytes());
        self.bytes.extend_from_slice(bytes);
    }

    /// The bytes that `append` adds, which are not copied.
    pub(super) fn bytes_of(&mut self, append: impl FnOnce(&mut Vec<u8>) -> Result<()>) -> Result<()> {
        self.bytes(&[]);
        let start = self.bytes.len();
        append(&mut self.bytes)?;
        let length = u32::try_from(self.bytes.len() - start).map_err(|_| Error::invalid("a batch passes 4 GiB"))?;
        self.bytes[start - size_of::<u32>()..start].copy_from_slice(&length.to_le_bytes());
        Ok(())
    }

    /// The object of a pickle of protocol 3, or of only its middle. It takes over the memo, so no name may follow.
    #[inline]
    pub(super) fn include(&mut self, other: &[u8]) {
        let object = if let [op::PROTO, _, object @ .., op::STOP] = other { object } else { other };
        self.bytes.extend_from_slice(object);
    }

    pub(super) fn text_or_none(&mut self, text: Option<&[u8]>) {
        match text {
            Some(text) => self.text(text),
            None => self.none(),
        }
    }

    /// A key of a dict, which is likely to come again.
    pub(super) fn name(&mut self, name: &[u8]) {
        match self.memo.get(name) {
            Some(&(memo, _)) => self.recall(memo),
            None if self.memo.len() < MAX_REMEMBERED => _ = self.remember(name, |pickle| pickle.interned(name)),
            None => self.text(name),
        }
    }

    /// Puts a name in the memo, and nowhere else.
    pub(super) fn keep_name(&mut self, name: &[u8]) -> Memo {
        let memo = self.remember(name, |pickle| pickle.interned(name));
        self.bytes.push(op::POP);
        memo
    }

    #[inline]
    pub(super) fn recall(&mut self, memo: Memo) {
        self.write(op::LONG_BINGET, &memo.0.to_le_bytes());
    }

    /// A class or a constant, given as the byte 0xFF, which no name has, and then its module and itself on a line each.
    pub(super) fn global(&mut self, path: &[u8]) {
        match self.memo.get(path) {
            Some(&(memo, _)) => self.recall(memo),
            None => _ = self.remember(path, |pickle| pickle.write(op::GLOBAL, &path[1..])),
        }
    }

    /// Calls the global before the last [`begin`](Self::begin) with the items since.
    pub(super) fn end_call(&mut self) {
        self.write(op::TUPLE, &[op::REDUCE]);
    }

    pub(super) fn begin(&mut self) {
        self.bytes.push(op::MARK);
    }

    pub(super) fn end_list(&mut self) {
        self.bytes.push(op::LIST);
    }

    pub(super) fn end_tuple(&mut self) {
        self.bytes.push(op::TUPLE);
    }

    pub(super) fn end_dict(&mut self) {
        self.bytes.push(op::DICT);
    }

    /// A function that looks such a key up then compares no letters.
    fn interned(&mut self, name: &[u8]) {
        self.write(op::GLOBAL, b"sys\nintern\n");
        self.begin();
        self.text(name);
        self.end_call();
    }

    fn remember(&mut self, key: &[u8], write: impl FnOnce(&mut Self)) -> Memo {
        let memo = Memo(self.next_memo);
        self.next_memo += 1;
        self.memo.insert(key.into(), (memo, self.bytes.len()));
        write(self);
        self.write(op::LONG_BINPUT, &memo.0.to_le_bytes());
        memo
    }

    #[inline]
    fn write(&mut self, opcode: u8, argument: &[u8]) {
        self.bytes.push(opcode);
        self.bytes.extend_from_slice(argument);
    }
}
