# What makes a system service of it. These files are written with a package's paths, which make replaces.
pkgsysconfdir = $(sysconfdir)/isoport
relocate = sed -e 's|/etc/isoport|$(pkgsysconfdir)|g' -e 's|/usr/share/doc/isoport|$(docdir)|g' \
	-e 's|/usr/bin/isoport|$(bindir)/isoport|g'

# A man page is made in two steps. Only the first needs lowdown, and the tarball ships its result, PAGE.in.
man_MANS = conf/man/isoport.1 conf/man/isoport.json.5 conf/man/isoportd.8
converted_pages = $(man_MANS:=.in)
EXTRA_DIST += $(converted_pages)
CLEANFILES += $(man_MANS)
MAINTAINERCLEANFILES = $(converted_pages)

$(converted_pages): %.in: $(srcdir)/%.md $(srcdir)/conf/man/convert $(srcdir)/docs/*.md
	$(AM_V_GEN)$(MKDIR_P) conf/man && $(srcdir)/conf/man/convert $< >$@.tmp && mv $@.tmp $@

$(man_MANS): %: %.in $(srcdir)/conf/man/finish Makefile
	$(AM_V_GEN)$(MKDIR_P) conf/man && \
		$(srcdir)/conf/man/finish $(VERSION) '$(pkgsysconfdir)' '$(docdir)' <$< >$@.tmp && mv $@.tmp $@

# The tarball takes all of conf/, but the finished pages have this build's paths.
dist-hook:
	cd $(distdir) && rm -f $(man_MANS)

completiondir = $(datadir)/bash-completion/completions
sysusersdir = $(prefix)/lib/sysusers.d
systemddir = $(prefix)/lib/systemd

# Without libsystemd the daemon could not do what the units expect of it.
if HAVE_SYSTEMD
sysusers_DATA = conf/systemd/isoport.conf
units = system/isoport.service system/isoport.socket user/isoport.service user/isoport.socket
endif

install-service:
	$(MKDIR_P) '$(DESTDIR)$(completiondir)' '$(DESTDIR)$(pkgsysconfdir)/conf.d'
	$(INSTALL_DATA) $(srcdir)/conf/isoport.bash '$(DESTDIR)$(completiondir)/isoport'
	ln -sf isoport '$(DESTDIR)$(completiondir)/isoportd'
	set -e; for unit in $(units); do \
		target='$(DESTDIR)$(systemddir)'/$$unit; \
		$(MKDIR_P) "$${target%/*}"; \
		$(relocate) $(srcdir)/conf/systemd/$$unit >"$$target"; \
		chmod 644 "$$target"; \
	done
	target='$(DESTDIR)$(pkgsysconfdir)/isoport.json'; \
		test -e "$$target" || test -h "$$target" || $(INSTALL_DATA) $(srcdir)/conf/isoport.json "$$target"

# A configuration that someone has changed stays.
uninstall-service:
	rm -f '$(DESTDIR)$(completiondir)/isoport' '$(DESTDIR)$(completiondir)/isoportd'
	for unit in $(units); do rm -f '$(DESTDIR)$(systemddir)'/$$unit; done
	target='$(DESTDIR)$(pkgsysconfdir)/isoport.json'; \
		if cmp -s $(srcdir)/conf/isoport.json "$$target"; then rm "$$target"; fi

.PHONY: install-service uninstall-service
