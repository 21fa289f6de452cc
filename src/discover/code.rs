//! Reads a worker's code for the broker that it speaks to, and the variables that name its services.

use std::{
    collections::{BTreeSet, VecDeque},
    env, fs,
    path::{Path, PathBuf},
    sync::LazyLock,
};

use regex::Regex;

use crate::{
    broker::shipped::{self, Shipped},
    scenario::template::VARIABLES,
};

const EXTENSIONS: &str =
    "py js mjs cjs ts go java kt scala rb php cs rs ex exs sh properties yml yaml";
const OTHER_PEOPLES: &str =
    "node_modules vendor venv site-packages target ackcheck-runs test tests";
const MAX_ENTRIES: usize = 5000;
const MAX_FILE_BYTES: u64 = 256 << 10;

/// Words in the name of a variable that leads to the broker, besides that broker's own name.
const BROKER_WORDS: &str = "BROKER MQ RMQ RABBIT CLOUDAMQP QUEUE";
/// Words in the name of one that leads to neither the broker nor a service that the stub can play.
const OTHER_WORDS: &str = "DATABASE DB POSTGRES POSTGRESQL PG MYSQL SQL MONGO MONGODB REDIS CACHE JDBC \
                           DATASOURCE BACKEND SMTP PROXY SENTRY OTEL OTLP ADMIN MANAGEMENT";
/// The last word of a broker's variable, and what it is given.
const PARTS: [(&str, &str); 7] = [
    ("URL URI DSN ADDRESSES STRING", "{{BROKER_URL}}"),
    ("ADDR ADDRESS SERVERS BROKERS", "{{BROKER_HOST}}:{{BROKER_PORT}}"),
    ("HOST HOSTNAME", "{{BROKER_HOST}}"),
    ("PORT", "{{BROKER_PORT}}"),
    ("USER USERNAME", "{{BROKER_USER}}"),
    ("PASS PASSWORD", "{{BROKER_PASSWORD}}"),
    ("VHOST", "{{BROKER_VHOST}}"),
];
/// Frameworks read these themselves, so a worker's own code does not show them.
const FRAMEWORK_VARIABLES: [&str; 2] = ["CELERY_BROKER_URL", "SPRING_RABBITMQ_ADDRESSES"];

/// A name in capitals, where languages put a variable's: in quotes, after `env.`, or after `$`.
static VARIABLE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"(?:["'`]|env\.|\$\{?)([A-Z][A-Z0-9]*(?:_[A-Z0-9]+)+)(?-u:\b)"#)
        .expect("the pattern is valid")
});

/// The text of a worker's command, and of the source files around it.
pub struct Code(String);

fn has(list: &str, word: &str) -> bool {
    list.split(' ').any(|it| it == word)
}

fn is_source(path: &Path) -> bool {
    path.extension().and_then(|it| it.to_str()).is_some_and(|it| has(EXTENSIONS, it))
}

/// As a broker and its protocol are called in the names of libraries and variables.
fn names(broker: &Shipped) -> [String; 2] {
    [broker.folder, broker.protocol.name()].map(str::to_uppercase)
}

/// The names that a compiled worker, or its framework, may read the broker's URL from.
pub fn customary_variables(broker: &Shipped) -> BTreeSet<String> {
    let own = names(broker).into_iter().flat_map(|it| [format!("{it}_URL"), format!("{it}_URI")]);
    own.chain(FRAMEWORK_VARIABLES.map(str::to_owned)).collect()
}

impl Code {
    /// Reads the folder of the script that the command names, or else the one in which it runs.
    pub fn read(command: &str, folder: &Path) -> Self {
        let words = shlex::split(command).unwrap_or_default();
        let script =
            words.iter().map(|it| folder.join(it)).find(|it| is_source(it) && it.is_file());
        let root = script.as_deref().and_then(Path::parent).unwrap_or(folder);
        let texts = sources(root).into_iter().filter_map(|path| fs::read_to_string(path).ok());
        Self(texts.fold(command.to_owned(), |all, text| all + "\n" + &text))
    }

    /// The shipped broker whose name or protocol it mentions most.
    pub fn broker(&self) -> Option<&'static Shipped> {
        let text = self.0.to_uppercase();
        let mentions = |broker: &Shipped| {
            let words = names(broker).map(|name| format!("(?:^|[^A-Z]){name}"));
            Regex::new(&words.join("|")).map_or(0, |it| it.find_iter(&text).count())
        };
        // Of equals, the last is taken.
        let counted = shipped::ALL.iter().rev().map(|broker| (mentions(broker), *broker));
        counted.filter(|(count, _)| *count > 0).max_by_key(|(count, _)| *count).map(|it| it.1)
    }

    /// Each variable that leads to the broker or to an HTTP service, with its value for `env`.
    pub fn variables(&self, broker: &Shipped) -> Vec<(String, String)> {
        let found = VARIABLE.captures_iter(&self.0).map(|it| it.extract::<1>().1[0]);
        let names = BTreeSet::from_iter(found.filter(|name| !VARIABLES.contains(name)));
        let value = |name: &str| Some((name.to_owned(), value_for(name, broker)?.to_owned()));
        names.into_iter().filter_map(value).collect()
    }
}

fn value_for(name: &str, broker: &Shipped) -> Option<&'static str> {
    let (own, last) = (names(broker), name.rsplit('_').next()?);
    let is_own = |word: &str| own.iter().any(|it| it == word);
    if name.split('_').any(|word| has(OTHER_WORDS, word) && !is_own(word)) {
        return None;
    }
    if name.split('_').any(|word| is_own(word) || has(BROKER_WORDS, word)) {
        return PARTS.iter().find(|(words, _)| has(words, last)).map(|(_, value)| *value);
    }
    // One that is set is replaced too, so that no made-up message reaches a real service.
    let may_be_http = env::var(name).map_or(true, |it| it.is_empty() || it.starts_with("http"));
    (has("URL URI ENDPOINT", last) && may_be_http).then_some("{{STUB_URL}}")
}

/// The nearest first, since only so many entries are looked at.
fn sources(root: &Path) -> Vec<PathBuf> {
    let (mut found, mut folders) = (Vec::new(), VecDeque::from([root.to_owned()]));
    let mut room = MAX_ENTRIES;
    while let Some(folder) = folders.pop_front() {
        for entry in fs::read_dir(folder).into_iter().flatten().flatten().take(room) {
            room -= 1;
            let (name, path) = (entry.file_name().to_string_lossy().into_owned(), entry.path());
            // This does not follow links.
            match entry.metadata() {
                _ if name.starts_with('.') || has(OTHER_PEOPLES, &name) => {}
                Ok(it) if it.is_dir() && !path.join("pyvenv.cfg").exists() => {
                    folders.push_back(path)
                }
                Ok(it) if it.is_file() && it.len() <= MAX_FILE_BYTES && is_source(&path) => {
                    found.push(path);
                }
                _ => {}
            }
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_code_near_the_script_names_the_broker_and_the_services() {
        let folder = tempfile::tempdir().unwrap();
        let files = [
            ("app/main.js", "amqp.connect(process.env.MQ_URI); fetch(process.env.MAILER_URL)"),
            ("app/conf/a.yml", "host: ${RABBITMQ_HOST:localhost}\nkey: ${MAILER_TOKEN}"),
            ("app/db.py", "environ['DATABASE_URL'], getenv(\"BROKER_URL\"), DOCS_URL"),
            ("app/node_modules/a.js", "process.env.LIBRARY_URL"),
            ("other/b.go", "os.Getenv(\"PULSAR_URL\") pulsar pulsar pulsar"),
        ];
        for (name, text) in files {
            let path = folder.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        let code = Code::read("node app/main.js", folder.path());
        let broker = code.broker().unwrap();
        let variables = code.variables(broker).into_iter().map(|(name, it)| name + "=" + &it);
        assert_eq!(
            Vec::from_iter(variables),
            ["MAILER_URL={{STUB_URL}}", "MQ_URI={{BROKER_URL}}", "RABBITMQ_HOST={{BROKER_HOST}}"]
        );
        assert_eq!(broker.name, "rabbitmq");
        assert_eq!(Code::read("./built", folder.path()).broker().unwrap().name, "pulsar");
    }
}
