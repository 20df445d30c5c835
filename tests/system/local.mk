# pytest finds every test_*.py in these folders, so a new file or folder needs no entry here.
EXTRA_DIST += $(srcdir)/tests/system/*/*.py tests/system/lua/differential tests/system/queues/formats
