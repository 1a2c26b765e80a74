"""The likely reasons for a change. Each is a `Finding`, and each file looks at one kind of evidence."""
