//! `repot install`.

use clap::Args;

use super::{Connection, Failure, output};
use crate::cluster::definitions::{self, Standing};

const EXAMPLES: &str = "\
Examples:
  repot install --crds-only
  repot install --crds-only --dry-run > crds.yaml";

/// Install or update repot's resource definitions
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Install {
    /// Install the CustomResourceDefinitions and nothing else
    #[arg(long)]
    crds_only: bool,
    /// Print the YAML and contact no cluster
    #[arg(long)]
    dry_run: bool,
}

impl Install {
    pub async fn run(self, connection: &Connection) -> Result<(), Failure> {
        if !self.crds_only {
            output::note("This version of repot has no in-cluster operator: the definitions are all that it installs.");
        }
        if self.dry_run {
            let yaml = serde_saphyr::to_string_multiple(&repot_api::definitions());
            return output::text(&yaml.map_err(|error| Failure::Failed(format!("cannot write YAML: {error}")))?);
        }
        for (name, before) in definitions::install(&connection.connect().await?).await? {
            let result = match before {
                Standing::Missing => "installed",
                Standing::Older => "updated",
                Standing::Current => "up to date",
                Standing::Newer => "left as it is, since a newer repot installed it",
            };
            output::note(format!("{name}: {result}"));
        }
        Ok(())
    }
}
