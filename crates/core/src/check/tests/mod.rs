mod bounds;
mod broker;
mod model;
mod properties;
mod verdicts;
