"""The ways in which a file can fail to load."""


class LoadError(ValueError):
    """A file cannot be loaded. Its subclasses say why."""


class ForeignFileError(LoadError):
    """The file is not of the kind that was asked for."""


class TruncatedFileError(LoadError):
    """The file ends early."""


class NewerFileError(LoadError):
    """A later tracejit wrote the file, in a format that this one does not know."""


class UnsupportedDtypeError(LoadError):
    """The file holds a tensor whose dtype tracejit lacks, such as an 8-bit float."""


class DamagedFileError(LoadError):
    """The file's bytes are not those that were saved."""
