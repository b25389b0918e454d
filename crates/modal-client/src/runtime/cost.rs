//! What sandboxes cost, and the budget.

use std::{borrow::Cow, time::Duration};

use parking_lot::Mutex;

use crate::{Error, Result, SandboxOptions};

/// The slack that keeps rounding from refusing the launch which exactly uses up a budget.
const ROUNDING_USD: f64 = 1e-9;

/// Modal's prices for sandboxes, in US dollars.
///
/// An estimate from it is a floor. Modal bills the larger of what is reserved and what is used,
/// some regions cost more, and GPUs are not counted.
#[derive(Debug, Clone, PartialEq)]
pub struct RateCard {
    /// When these were the prices, such as `2026-08`.
    pub as_of: Cow<'static, str>,
    /// For one physical core and one second.
    pub per_core_second: f64,
    /// For one GiB of memory and one second.
    pub per_gib_second: f64,
}

impl Default for RateCard {
    fn default() -> Self {
        Self {
            as_of: "2026-08".into(),
            per_core_second: 0.000_039_42,
            per_gib_second: 0.000_006_67,
        }
    }
}

impl RateCard {
    /// The least that a sandbox with these options costs over `duration`.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use modal_client::{RateCard, SandboxOptions};
    /// let options = SandboxOptions::new().cpu(1.0).memory_mib(4096);
    /// let hourly = RateCard::default().estimate(&options, Duration::from_secs(3600));
    /// assert_eq!(format!("{hourly:.5}"), "0.23796");
    /// ```
    pub fn estimate(&self, options: &SandboxOptions, duration: Duration) -> f64 {
        let (cores, mib) = options.reservation();
        let gib = f64::from(mib) / 1024.0;
        (cores * self.per_core_second + gib * self.per_gib_second) * duration.as_secs_f64()
    }
}

/// What a runtime's launches may cost, and what they have been charged.
#[derive(Debug, Default)]
pub(super) struct Budget {
    pub rates: RateCard,
    pub limit_usd: Option<f64>,
    charged: Mutex<f64>,
}

impl Budget {
    pub fn check(&self) -> Result<()> {
        let amounts = [
            ("budget_usd", self.limit_usd.unwrap_or_default()),
            ("rates.per_core_second", self.rates.per_core_second),
            ("rates.per_gib_second", self.rates.per_gib_second),
        ];
        match amounts.into_iter().find(|(_, dollars)| !(0.0..f64::INFINITY).contains(dollars)) {
            Some((field, bad)) => {
                Err(Error::invalid(field, format!("{bad} is not a sum of money")))
            }
            None => Ok(()),
        }
    }

    pub fn charged(&self) -> f64 {
        *self.charged.lock()
    }

    /// Charges a launch. Nothing is refunded, since a failed create may have made a sandbox.
    pub fn charge(&self, options: &SandboxOptions, lifetime: Duration) -> Result<()> {
        if self.limit_usd.is_some() && options.gpu.is_some() {
            let problem =
                "a GPU has no price here, so no budget could hold; use a runtime without one";
            return Err(Error::invalid("gpu", problem));
        }
        let cost = self.rates.estimate(options, lifetime);
        let mut charged = self.charged.lock();
        let remaining = self.limit_usd.unwrap_or(f64::INFINITY) - *charged;
        if cost > remaining + ROUNDING_USD {
            return Err(Error::BudgetExceeded { cost, remaining });
        }
        *charged += cost;
        Ok(())
    }
}
