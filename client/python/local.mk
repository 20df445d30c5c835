# pip installs the Python client, so make only ships it.
EXTRA_DIST += client/python/pyproject.toml client/python/speed.py client/python/isoport/py.typed \
	$(srcdir)/client/python/isoport/*.py
