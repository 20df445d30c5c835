# run.py finds every test_*.py beside it, so a new file needs no entry here. To run some only:
#   ISOPORTD=build/isoportd ISOPORT=build/isoport tests/system/run.py -v test_names -k lookup
TESTS += tests/system/run.py
EXTRA_DIST += $(srcdir)/tests/system/*.py tests/system/against_lua
