//! Enough of Java's serialisation format to read the records in which Artemis describes messages.
//!
//! Objects refer to one another by position in a list, so sharing and cycles cost nothing.

use std::rc::Rc;

use bytes::Buf;

const HEADER: [u8; 4] = [0xac, 0xed, 0, 5];
const FIRST_HANDLE: u32 = 0x7e_0000;
/// For nested objects, and for superclasses.
const MAX_DEPTH: usize = 32;
/// The flag of a class that writes more after its fields.
const WRITES_MORE: u8 = 1;

#[derive(Clone, Copy)]
enum Value {
    Null,
    Boolean(bool),
    Whole(i64),
    Real(f64),
    Handle(usize),
}

struct Class {
    /// The type code and name of each.
    fields: Vec<(u8, Rc<str>)>,
    writes_more: bool,
}

enum Item {
    /// Being read, or of no interest.
    Opaque,
    Text(String),
    /// Its name, and its classes from the topmost down.
    Class(String, Vec<Rc<Class>>),
    Object {
        fields: Vec<(Rc<str>, Value)>,
        more: Vec<Value>,
    },
}

/// The fields of a `CompositeData`, and the rows of its tables, as text.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Record {
    pub fields: Vec<(String, String)>,
    pub rows: Vec<(String, String)>,
}

/// `None` if the bytes are anything else.
pub fn record(bytes: &[u8]) -> Option<Record> {
    let mut stream = Stream { input: bytes.strip_prefix(&HEADER)?, items: Vec::new() };
    let root = stream.value(0)?;
    let mut record = Record::default();
    for (name, value) in stream.entries(root, "contents")? {
        record.fields.extend(stream.text(name).zip(stream.text(value)));
        for (_, row) in stream.entries(value, "dataMap").into_iter().flatten() {
            // A row is a record too, whose fields sort as `key`, `value`.
            let mut cells = stream.entries(row, "contents")?.map(|(_, cell)| stream.text(cell));
            record.rows.extend(cells.next()?.zip(cells.next()?));
        }
    }
    Some(record)
}

struct Stream<'a> {
    input: &'a [u8],
    items: Vec<Item>,
}

impl<'a> Stream<'a> {
    fn item(&self, value: Value) -> Option<&Item> {
        let Value::Handle(at) = value else { return None };
        self.items.get(at)
    }

    fn field(&self, object: Value, name: &str) -> Option<Value> {
        let Item::Object { fields, .. } = self.item(object)? else { return None };
        fields.iter().find(|(field, _)| &**field == name).map(|&(_, value)| value)
    }

    /// Those of the map in one of the object's fields.
    fn entries(&self, object: Value, field: &str) -> Option<impl Iterator<Item = (Value, Value)>> {
        let Item::Object { more, .. } = self.item(self.field(object, field)?)? else { return None };
        Some(more.chunks_exact(2).map(|entry| (entry[0], entry[1])))
    }

    /// A string, or a boxed number or boolean.
    fn text(&self, value: Value) -> Option<String> {
        if let Item::Text(text) = self.item(value)? {
            return Some(text.clone());
        }
        match self.field(value, "value")? {
            Value::Boolean(flag) => Some(flag.to_string()),
            Value::Whole(number) => Some(number.to_string()),
            Value::Real(number) => Some(number.to_string()),
            Value::Null | Value::Handle(_) => None,
        }
    }

    fn value(&mut self, depth: usize) -> Option<Value> {
        let depth = Some(depth + 1).filter(|&depth| depth <= MAX_DEPTH)?;
        match self.input.try_get_u8().ok()? {
            b'p' => Some(Value::Null),
            b'q' => {
                let at = self.input.try_get_u32().ok()?.checked_sub(FIRST_HANDLE)?;
                Some(Value::Handle(at as usize))
            }
            b'r' => {
                let name = self.string(2)?;
                self.numbered(|stream| stream.class(name, depth))
            }
            b's' => {
                let (_, classes) = self.class_of(depth)?;
                self.numbered(|stream| stream.object(&classes, depth))
            }
            b't' => self.numbered(|stream| stream.string(2).map(Item::Text)),
            b'|' => self.numbered(|stream| stream.string(8).map(Item::Text)),
            b'u' => {
                let code = *self.class_of(depth)?.0.as_bytes().get(1)?;
                self.numbered(|stream| {
                    let length = stream.input.try_get_u32().ok()?;
                    (0..length).try_for_each(|_| stream.typed(code, depth).map(drop))?;
                    Some(Item::Opaque)
                })
            }
            _ => None,
        }
    }

    /// An item is numbered before whatever it holds.
    fn numbered(&mut self, read: impl FnOnce(&mut Self) -> Option<Item>) -> Option<Value> {
        let at = self.items.len();
        self.items.push(Item::Opaque);
        self.items[at] = read(self)?;
        Some(Value::Handle(at))
    }

    fn class_of(&mut self, depth: usize) -> Option<(String, Vec<Rc<Class>>)> {
        match self.value(depth)? {
            Value::Null => Some(Default::default()),
            class => match self.item(class)? {
                Item::Class(name, classes) => Some((name.clone(), classes.clone())),
                _ => None,
            },
        }
    }

    fn class(&mut self, name: String, depth: usize) -> Option<Item> {
        let _version = self.input.try_get_u64().ok()?;
        let writes_more = self.input.try_get_u8().ok()? & WRITES_MORE != 0;
        let mut fields = Vec::new();
        for _ in 0..self.input.try_get_u16().ok()? {
            let code = self.input.try_get_u8().ok()?;
            fields.push((code, self.string(2)?.into()));
            if matches!(code, b'L' | b'[') {
                let _type_name = self.value(depth)?;
            }
        }
        self.more(depth, &mut Vec::new())?;
        let (_, mut classes) = self.class_of(depth)?;
        classes.push(Rc::new(Class { fields, writes_more }));
        (classes.len() <= MAX_DEPTH).then_some(Item::Class(name, classes))
    }

    fn object(&mut self, classes: &[Rc<Class>], depth: usize) -> Option<Item> {
        let (mut fields, mut more) = (Vec::new(), Vec::new());
        for class in classes {
            for (code, name) in &class.fields {
                fields.push((name.clone(), self.typed(*code, depth)?));
            }
            if class.writes_more {
                self.more(depth, &mut more)?;
            }
        }
        Some(Item::Object { fields, more })
    }

    /// The objects up to an end mark, without the raw bytes among them.
    fn more(&mut self, depth: usize, values: &mut Vec<Value>) -> Option<()> {
        loop {
            match self.input.first()? {
                b'x' => return self.input.try_get_u8().ok().map(drop),
                b'w' => {
                    self.input.advance(1);
                    self.counted(1)?;
                }
                _ => values.push(self.value(depth)?),
            }
        }
    }

    fn typed(&mut self, code: u8, depth: usize) -> Option<Value> {
        let input = &mut self.input;
        let read = match code {
            b'Z' => input.try_get_u8().map(|flag| Value::Boolean(flag != 0)),
            b'B' => input.try_get_i8().map(|number| Value::Whole(number.into())),
            b'C' | b'S' => input.try_get_i16().map(|number| Value::Whole(number.into())),
            b'I' => input.try_get_i32().map(|number| Value::Whole(number.into())),
            b'J' => input.try_get_i64().map(Value::Whole),
            b'F' => input.try_get_f32().map(|number| Value::Real(number.into())),
            b'D' => input.try_get_f64().map(Value::Real),
            _ => return self.value(depth),
        };
        read.ok()
    }

    /// The bytes behind a length of this width.
    fn counted(&mut self, width: usize) -> Option<&'a [u8]> {
        let length = self.input.try_get_uint(width).ok()?;
        self.input.split_off(..usize::try_from(length).ok()?)
    }

    /// Java writes each UTF-16 unit as if it were a character, so an emoji is not valid UTF-8.
    fn string(&mut self, width: usize) -> Option<String> {
        let bytes = self.counted(width)?;
        if let Ok(plain) = str::from_utf8(bytes) {
            return Some(plain.to_owned());
        }
        let sequences = bytes.chunk_by(|_, next| next & 0xc0 == 0x80);
        let units = sequences.map(|sequence| {
            let first = sequence[0] & (0x7f >> sequence[0].leading_ones().min(7));
            sequence[1..]
                .iter()
                .fold(first.into(), |unit: u16, next| unit << 6 | u16::from(next & 0x3f))
        });
        Some(String::from_utf16_lossy(&units.collect::<Vec<_>>()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// As Artemis 2.40 described a text message with two headers.
    const SAMPLE: &[u8] = include_bytes!("message.ser");

    #[test]
    fn fields_and_rows_are_read_as_text() {
        let Record { fields, rows } = record(SAMPLE).unwrap();
        assert!(fields.contains(&("redelivered".into(), "false".into())), "{fields:?}");
        assert!(rows.contains(&("note".into(), "é 🦀".into())), "{rows:?}");
    }

    #[test]
    fn damage_causes_no_panic_and_a_cut_is_noticed() {
        let mut random = fastrand::Rng::with_seed(6);
        for _ in 0..500 {
            assert_eq!(record(&SAMPLE[..random.usize(..SAMPLE.len())]), None);
            let mut damaged = SAMPLE.to_vec();
            for _ in 0..3 {
                damaged[random.usize(..SAMPLE.len())] = random.u8(..);
            }
            record(&damaged);
        }
        assert_eq!(record(&[&HEADER[..], &[b's'; 100_000]].concat()), None);
    }
}
