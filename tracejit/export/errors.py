"""The ways in which a file can fail to load."""


class LoadError(ValueError):
    """`export.load` cannot use a file. Its subclasses say why."""


class ForeignFileError(LoadError):
    """The file is not an exported function."""


class TruncatedFileError(LoadError):
    """The file ends early."""


class NewerFileError(LoadError):
    """A later tracejit wrote the file, in a format that this one does not know."""


class DamagedFileError(LoadError):
    """The file's bytes are not those that were saved."""
