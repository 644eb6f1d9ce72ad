"""The file given to `--config`: Moorage's own settings, or a Volcano scheduler configuration."""

from moorage.objects.settings.file import parse_settings

__all__ = ["parse_settings"]
