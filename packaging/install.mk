# make install [PREFIX=/usr/local] [DESTDIR=], make uninstall, make deb, make schemas

PREFIX ?= /usr/local
TARGET = $(DESTDIR)$(PREFIX)

# $(call put,MODE,FILES,DIRECTORY)
put = install -d "$(TARGET)/$(3)" && install -m $(1) $(2) "$(TARGET)/$(3)"

# Installed only if `make agent-aarch64` has built it.
CROSS_AGENT := $(wildcard build/aarch64/e2c-agent)

all test-programs: $(BUILD)/man/e2c.1

install: all $(CROSS_AGENT)
	$(call put,755,$(BUILD)/e2c,bin)
	$(if $(strip $(TRACE_PROGRAMS)),$(call put,755,$(TRACE_PROGRAMS),lib/e2c))
	$(if $(CROSS_AGENT),install -D $(CROSS_AGENT) "$(TARGET)/lib/e2c/e2c-agent-aarch64-$(AGENT_HASH)")
	$(call put,644,$(BUILD)/man/*.1,share/man/man1)
	$(call put,644,README.md CHANGELOG.md,share/doc/e2c)
	$(call put,644,$(wildcard docs/*.md docs/*.png),share/doc/e2c/docs)
	$(call put,644,docs/schemas/*.json,share/e2c/schemas)
	ln -sfn ../../../e2c/schemas "$(TARGET)/share/doc/e2c/docs/schemas"
	install -D -m 644 packaging/e2c.bash "$(TARGET)/share/bash-completion/completions/e2c"
	install -D -m 644 packaging/e2c.zsh "$(TARGET)/share/zsh/site-functions/_e2c"
	find scenarios artifacts \( -name '20*-*' -o -name 'sweep-20*' -o -name '.?*' -o -name __pycache__ \) \
		-prune -o -type f -print | while read -r file; do \
		install -D -m $$(test -x "$$file" && echo 755 || echo 644) "$$file" \
			"$(TARGET)/share/e2c/examples/$$file" || exit; done

uninstall:
	cd "$(TARGET)" && $(RM) -r bin/e2c lib/e2c share/e2c share/doc/e2c share/man/man1/e2c.1 \
		share/man/man1/e2c-*.1 share/bash-completion/completions/e2c share/zsh/site-functions/_e2c

$(BUILD)/man/e2c.1: $(BUILD)/e2c
	$(RM) -r $(@D)
	mkdir -p $(@D)
	$< __man-pages $(@D)

deb:
	$(REQUIRE_GCC)@.ci/setup build package
	+CC='$(CC)' packaging/build-deb $(VERSION) build

schemas: build/e2c
	$< __workflow-schema > docs/schemas/workflow.schema.json

.PHONY: install uninstall deb schemas
