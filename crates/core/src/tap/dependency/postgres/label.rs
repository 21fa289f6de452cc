//! Names a statement by its verb and its table, and by nothing that could be a value.

use std::sync::LazyLock;

use regex::Regex;

/// Only this much of a statement is read.
const MAX_SQL_BYTES: usize = 16 << 10;
const MAX_TABLE_BYTES: usize = 128;
const WRITES: [&str; 4] = ["INSERT", "UPDATE", "DELETE", "MERGE"];
const CONTROL: [&str; 8] =
    ["BEGIN", "START", "COMMIT", "END", "ROLLBACK", "ABORT", "SAVEPOINT", "RELEASE"];
const HOUSEKEEPING: [&str; 2] = ["PREPARE", "DEALLOCATE"];
const OTHERS: &str = "SELECT CALL DO COPY SET RESET SHOW LOCK LISTEN UNLISTEN NOTIFY CREATE ALTER \
                      DROP TRUNCATE DECLARE FETCH CLOSE EXECUTE DISCARD VALUES REFRESH";

/// Comments and strings match without a capture. Reading stops at `unsure`, where what follows
/// could be inside one of them: a nested comment, a backslash in a string, or a dollar quote.
static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
    let name = r#"(?:[A-Za-z_][A-Za-z0-9_$]*|"[^"]*")"#;
    let skipped = r"--[^\n]*|/\*(?:[^*/]|\*+[^*/]|/+[^*/])*\*+/|'[^'\\]*'|\$[0-9]+";
    let pattern = format!(r#"{skipped}|(?<token>{name}(?:\.{name})*|[();,])|(?<unsure>/\*|['"$])"#);
    Regex::new(&pattern).expect("the pattern is valid")
});

/// What is known of a statement. The default is one that could not be read.
#[derive(Clone, Default)]
pub struct Statement {
    pub label: String,
    /// It begins or ends a transaction or a savepoint.
    pub is_control: bool,
    /// It is empty, as a pool's ping is, or only manages prepared statements.
    pub is_housekeeping: bool,
}

impl Statement {
    /// Of several statements, the first that does more than control a transaction.
    pub fn of(sql: &[u8]) -> Self {
        let text = String::from_utf8_lossy(&sql[..sql.len().min(MAX_SQL_BYTES)]);
        let (mut tokens, mut is_whole) = (Vec::new(), sql.len() <= MAX_SQL_BYTES);
        for found in TOKEN.captures_iter(&text) {
            if found.name("unsure").is_some() {
                is_whole = false;
                break;
            }
            tokens.extend(found.name("token").map(|it| it.as_str()));
        }
        let each = tokens.split(|it| *it == ";").filter(|it| !it.is_empty()).map(Self::of_one);
        let chosen = each.min_by_key(|it| (it.is_housekeeping, it.is_control));
        chosen.unwrap_or(Self { is_housekeeping: is_whole, ..Self::default() })
    }

    fn of_one(tokens: &[&str]) -> Self {
        let words: Vec<_> = tokens.iter().map(|it| it.to_ascii_uppercase()).collect();
        let mut start = words.iter().position(|it| it != "(").unwrap_or(0);
        if words[start] == "WITH" {
            // After FOR or KEY, UPDATE only locks rows.
            let writes = |at: &usize| {
                WRITES.contains(&&*words[*at]) && !matches!(&*words[at - 1], "FOR" | "KEY")
            };
            let write = (start + 1..words.len()).find(writes);
            start = write.or_else(|| outermost(&words, start, "SELECT")).unwrap_or(start);
        }
        let verb = &*words[start];
        let (is_control, is_housekeeping) = (CONTROL.contains(&verb), HOUSEKEEPING.contains(&verb));
        let (phrase, before_table) = match verb {
            "INSERT" | "MERGE" => (format!("{verb} INTO"), outermost(&words, start, "INTO")),
            "SELECT" | "DELETE" => (format!("{verb} FROM"), outermost(&words, start, "FROM")),
            "UPDATE" | "COPY" | "CALL" => (verb.to_owned(), Some(start)),
            _ => (String::new(), None),
        };
        let table = before_table
            .and_then(|at| (at + 1..words.len()).find(|at| words[*at] != "ONLY"))
            .map(|at| tokens[at].replace('"', ""))
            .filter(|name| name.len() <= MAX_TABLE_BYTES)
            .filter(|name| name.chars().all(|c| c.is_alphanumeric() || "_.$".contains(c)));
        let is_known =
            is_control || WRITES.contains(&verb) || OTHERS.split(' ').any(|it| it == verb);
        let label = match table {
            Some(table) => format!("{phrase} {table}"),
            None if is_known => verb.to_owned(),
            None => String::new(),
        };
        Self { label, is_control, is_housekeeping }
    }
}

/// Where `keyword` first stands after `start`, outside any parentheses that open after it.
fn outermost(words: &[String], start: usize, keyword: &str) -> Option<usize> {
    let mut depth = 0;
    (start + 1..words.len()).find(|&at| {
        depth += i32::from(words[at] == "(") - i32::from(words[at] == ")");
        depth == 0 && words[at] == keyword && words[at - 1] != "DISTINCT"
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_label_is_a_verb_and_a_table_and_never_a_value() {
        let cases = [
            ("insert into processed values ('x') on conflict do nothing", "INSERT INTO processed"),
            (
                "/* app='a;b' */ UPDATE ONLY \"public\".\"Accounts\" SET a = $1",
                "UPDATE public.Accounts",
            ),
            ("-- from me\nDELETE FROM jobs WHERE id = 7", "DELETE FROM jobs"),
            ("SELECT extract(epoch FROM at), 'from secret' FROM x", "SELECT FROM x"),
            ("SELECT a IS DISTINCT FROM b", "SELECT"),
            ("SELECT * FROM (SELECT 1) AS one", "SELECT"),
            (r"SELECT E'it\'s from secret'", "SELECT"),
            ("SELECT $a$ from secret $a$", "SELECT"),
            ("SELECT /* a /* b */ from secret */ 1", "SELECT"),
            ("SELECT 'cut short from secret", "SELECT"),
            ("WITH a AS (SELECT 1 FROM t FOR UPDATE) SELECT * FROM a", "SELECT FROM a"),
            ("WITH a AS (INSERT INTO seen VALUES (1)) SELECT 1", "INSERT INTO seen"),
            ("BEGIN; UPDATE accounts SET a = 1; COMMIT", "UPDATE accounts"),
            ("begin isolation level serializable", "BEGIN"),
            ("SET password = secret", "SET"),
            ("secret", ""),
        ];
        for (sql, label) in cases {
            assert_eq!(Statement::of(sql.as_bytes()).label, label, "{sql}");
        }
        for sql in ["", ";", "-- ping", "DEALLOCATE ALL"] {
            assert!(Statement::of(sql.as_bytes()).is_housekeeping, "{sql}");
        }
    }
}
