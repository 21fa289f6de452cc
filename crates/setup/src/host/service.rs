//! A service of a run's stack, to be run as one replica of a worker.

use anyhow::Result;

use super::{Container, Launch, stack::Project};

pub struct Service {
    pub(super) project: Project,
    pub(super) name: String,
    /// The variables that the compose file sets.
    pub(super) variables: Vec<String>,
}

impl Service {
    /// A container of its own, and the command that runs it in the foreground with `env`.
    pub(super) async fn replica(
        &self,
        mut env: Vec<(String, String)>,
    ) -> Result<(Container, Launch)> {
        // One that has no value on this broker, such as DEAD_QUEUE, may be the service's own.
        env.retain(|(name, value)| !value.is_empty() || !self.variables.contains(name));
        let container = format!("{}-{}", self.project.name, self.name);
        let mut compose = self.project.compose().await?;
        compose.args(["run", "--no-deps", "-T", "--name", &container]);
        // The values travel in the environment, where `ps` does not show a password.
        compose.args(env.iter().map(|(name, _)| format!("--env={name}"))).arg("--").arg(&self.name);
        let compose = compose.as_std();
        let text = |word: &std::ffi::OsStr| word.to_string_lossy().into_owned();
        env.extend(compose.get_envs().filter_map(|(name, value)| Some((text(name), text(value?)))));
        let command =
            [compose.get_program()].into_iter().chain(compose.get_args()).map(text).collect();
        Ok((
            Container::named(&self.project.engine, &container),
            Launch { command, env, folder: ".".into() },
        ))
    }
}
