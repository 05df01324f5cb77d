//! The benchmark. Each case runs Tailrace and a peer on the same data, and checks both by value.

mod postgres;
mod report;
mod sqlserver;

use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::Parser;

#[derive(Parser)]
struct Options {
    /// Run only the cases with one of these in their name
    filters: Vec<String>,
    /// How many runs each median is taken of
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..))]
    runs: u8,
}

impl Options {
    fn selects(&self, case: &str) -> bool {
        self.filters.is_empty() || self.filters.iter().any(|filter| case.contains(filter))
    }
}

#[tokio::main]
async fn main() -> Result<ExitCode> {
    let options = Options::parse();
    let mut results = postgres::run(&options).await?;
    results.extend(sqlserver::run(&options).await?);
    ensure!(!results.is_empty(), "no case matches");
    println!("{}", report::HEADER);
    results.iter().for_each(|result| println!("{result}"));
    Ok(if results.iter().all(report::Comparison::meets_goal) { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
