from overtrace.story.evidence.diffs import Version, build_diff, line_counts


def version(text):
    return Version(len(text), text.encode)


def test_a_renamed_file_counts_only_its_changed_lines():
    files = [
        ("old.py", version("one = 1\ntwo = 2\nthree = 3\n"), None),
        ("new.py", None, version("one = 1\ntwo = 2\nthree = 4\n")),
        ("other.py", version("a = 1\n"), version("a = 1\none = 1\n")),
    ]
    assert line_counts(build_diff(files)) == (2, 1)
