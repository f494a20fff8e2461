"""``%graphlab fix`` and ``%%graphlab --diff``, which both work by replaying cells."""
