# pytest finds every test_*.py in this folder, so a new file needs no entry here.
EXTRA_DIST += $(srcdir)/tests/system/*.py tests/system/against_lua
