"""Makes the dependencies of Modal's SDK importable. They come last, so the image's own win."""

import sys

sys.path.append("/__modal/deps")
