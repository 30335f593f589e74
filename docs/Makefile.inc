# The man pages are generated from the headers' comments. A tarball contains them in docs/man.
man3dir = $(mandir)/man3

man/stamp: $(header_HEADERS) scripts/reference
	$(AM_V_GEN)rm -rf man && $(MKDIR_P) man && \
	if test -d $(srcdir)/docs/man; then cp $(srcdir)/docs/man/*.3 man; \
	else $(PYTHON) $(srcdir)/scripts/reference --man man $(VERSION); fi && touch $@

if WITH_MAN
installed_man3dir = $(man3dir)

all-local: man/stamp

install-data-local: man/stamp
	$(MKDIR_P) '$(DESTDIR)$(man3dir)'
	$(INSTALL_DATA) man/*.3 '$(DESTDIR)$(man3dir)'

uninstall-local: man/stamp
	cd man && for page in *.3; do rm -f '$(DESTDIR)$(man3dir)'/$$page; done
endif

dist-hook: man/stamp
	$(MKDIR_P) $(distdir)/docs/man
	cp $(srcdir)/docs/*.md $(srcdir)/docs/*.svg $(distdir)/docs
	cp man/*.3 $(distdir)/docs/man

clean-local:
	rm -rf man
