"""Makes the catalogs in tests/upgrade, and checks that they still work. See docs/backup.md."""

import pytest

pytest.register_assert_rewrite(
    "upgrade.checks", "upgrade.formats", "upgrade.mirrors", "upgrade.monitoring", "upgrade.sign_ins", "upgrade.upkeep"
)
