//! Chooses, from all that a worker did with the sample, what is to count as its work.

use std::sync::LazyLock;

use anyhow::Result;
use regex::Regex;

use super::{
    outline::{Address, Evidence},
    seen::Effect,
};
use crate::{scenario::spec::Worker, workload::external::postgres};

static COMPLAINT: LazyLock<Regex> =
    LazyLock::new(|| pattern("(?i)error|exception|fail|raised|invalid|retry|reject"));
/// Whole words around the id, as far as the first that has a digit, such as a time.
static AROUND_ID: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"((?:\b[^\d\p{C}*]{0,30})?)\*((?:[^\d\p{C}*]{0,20}\b)?)"));

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the pattern is valid")
}

/// Rows are best, since they show whether a worker is idempotent. Otherwise it is the last effect,
/// without which the work is not done. A line of the log only says that it is.
pub fn choose(effects: &[Effect], rows: Option<String>, output_queue: &str) -> Option<Evidence> {
    let outward = effects.iter().rev().find_map(|effect| match effect.clone() {
        Effect::Publish { exchange: Some(exchange), key } => {
            Some(Evidence::Exchange(Address { exchange, key }))
        }
        Effect::Publish { key, .. } => Some(Evidence::Output((key != output_queue).then_some(key))),
        Effect::Call(_) => Some(Evidence::Http),
        Effect::Write(_) | Effect::Line(_) => None,
    });
    rows.map(Evidence::Postgres).or(outward).or_else(|| last_line(effects).map(Evidence::Log))
}

fn last_line(effects: &[Effect]) -> Option<String> {
    let line = effects.iter().rev().find_map(|effect| match effect {
        Effect::Line(line) => Some(line),
        _ => None,
    })?;
    let (_, [before, after]) =
        AROUND_ID.captures(line).filter(|_| !COMPLAINT.is_match(line))?.extract();
    Some(format!(
        "{}{{{{id}}}}{}",
        regex::escape(before.trim_start()),
        regex::escape(after.trim_end())
    ))
}

/// Each column of a table that holds the text `$2`, and whether a unique index covers it alone.
fn columns_query(table: &str) -> String {
    format!(
        "SELECT DISTINCT quote_ident(key), $1::text::regclass::text, EXISTS (
           SELECT FROM pg_index JOIN pg_attribute ON attrelid = indrelid AND attnum = indkey[0]
           WHERE indrelid = $1::text::regclass AND indisunique AND indnatts = 1 AND attname = key)
         FROM {table} AS written, jsonb_each_text(to_jsonb(written.*)) WHERE value ~* $2 ORDER BY 3, 1"
    )
}

/// A query for the column in which the worker stored the sample's id, which matches `id`. One that
/// can hold an id twice comes first, since it shows a repeat, and then the last one written.
pub async fn rows(effects: &[Effect], worker: &Worker, id: &str) -> Result<Option<String>> {
    let tables = Vec::from_iter(effects.iter().rev().filter_map(|effect| match effect {
        Effect::Write(table) => Some(table),
        _ => None,
    }));
    if tables.is_empty() {
        return Ok(None);
    }
    let (client, _connection) = postgres::connect(None, [worker]).await?;
    client
        .batch_execute("SET default_transaction_read_only = on; SET statement_timeout = '10s'")
        .await?;
    let mut found = Vec::new();
    for table in tables {
        // A label has lost its quotes, so it is tried with them too.
        for name in [table.clone(), format!("\"{}\"", table.replace('.', "\".\""))] {
            let Ok(columns) = client.query(&columns_query(&name), &[&name, &id]).await else {
                continue;
            };
            let query = |row: &tokio_postgres::Row| {
                format!("SELECT {} FROM {}", row.get::<_, &str>(0), row.get::<_, &str>(1))
            };
            found.extend(columns.first().map(|row| (row.get::<_, bool>(2), query(row))));
            break;
        }
    }
    Ok(found.into_iter().min_by_key(|(is_unique, _)| *is_unique).map(|(_, query)| query))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_is_evidence_by_its_fixed_words_unless_it_reports_a_failure() {
        let cases = [
            ("12:00:01 shipped order * in 3ms", Some("shipped order {{id}} in")),
            (
                r#"{"ts":17,"msg":"done","id":"*","span":"ab12"}"#,
                Some(r#","msg":"done","id":"{{id}}","span":""#),
            ),
            ("[w1] Task pay[*] succeeded in 0.1s", Some(r"\] Task pay\[{{id}}\] succeeded in")),
            ("Task pay[*] raised unexpected: KeyError", None),
        ];
        for (line, pattern) in cases {
            let effects = [Effect::Line("got *".into()), Effect::Line(line.into())];
            assert_eq!(choose(&effects, None, ""), pattern.map(|it| Evidence::Log(it.into())));
        }
    }
}
