"""Why an Install, or one of its releases, is in its state."""

from enum import StrEnum


class Reason(StrEnum):
    INSTALLED = "Installed"
    INSTALLING = "Installing"
    UNINSTALLING = "Uninstalling"
    UNINSTALLED = "Uninstalled"
    DEPENDENCY_NOT_READY = "DependencyNotReady"
    DEPENDENCY_CYCLE = "DependencyCycle"
    NOT_READY = "NotReady"
    SUSPENDED = "Suspended"
    REFUSED = "Refused"
    SOURCE_FAILED = "SourceFailed"
    INSTALL_FAILED = "InstallFailed"
    ROLLED_BACK = "RolledBack"
    RELEASE_TAKEN = "ReleaseTaken"
    UNINSTALL_FAILED = "UninstallFailed"

    # These are only Events.
    DRIFT_REPAIRED = "DriftRepaired"
    ABANDONED = "Abandoned"
    KEPT = "Kept"
    VOLUME_DELETED = "VolumeDeleted"

    # An observer gives these.
    UNCHANGED = "Unchanged"
    WOULD_CHANGE = "WouldChange"
    WOULD_FAIL = "WouldFail"
    WOULD_UNINSTALL = "WouldUninstall"

    # These belong to the conditions DeploymentsAvailable and Notified.
    AVAILABLE = "Available"
    NOT_AVAILABLE = "NotAvailable"
    NOT_CHECKED = "NotChecked"
    NOTIFICATION_FAILED = "NotificationFailed"
    NOTIFICATIONS_DELIVERED = "NotificationsDelivered"

    @property
    def awaits_dependency(self) -> bool:
        return self in (Reason.DEPENDENCY_NOT_READY, Reason.DEPENDENCY_CYCLE)

    @property
    def is_retried(self) -> bool:
        """Whether a sync that ends for this reason is tried again before the interval has passed."""
        return self in (
            Reason.REFUSED,
            Reason.SOURCE_FAILED,
            Reason.INSTALL_FAILED,
            Reason.WOULD_FAIL,
            Reason.RELEASE_TAKEN,
            Reason.DEPENDENCY_NOT_READY,
        )
