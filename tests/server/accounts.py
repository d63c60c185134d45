"""Shorthands with which a test sets up users and tokens, through the services and as the admin named `by`."""

from dataclasses import dataclass

from sayso.project import Project
from sayso.services import tokens, users
from sayso.services.principal import Principal


def admin(runtime, name="test"):
    return Principal.for_command_line(runtime.store, name)


@dataclass
class Accounts:
    project: Project

    @property
    def runtime(self):
        return self.project.runtime

    def users(self):
        return [each.user for each in users.listing(self.runtime, admin(self.runtime))]

    def user(self, name):
        return users.get(self.runtime, admin(self.runtime), name).user

    def add_user(self, user, password, *, by):
        return users.add(self.project, admin(self.runtime, by), user, password).user

    def change_user(self, name, *, by, **changes):
        return users.change(self.project, admin(self.runtime, by), name, **changes).user

    def remove_user(self, name, *, by):
        return users.remove(self.runtime, admin(self.runtime, by), name)

    def create_token(self, name, *, by, **scope):
        return tokens.create(self.project, admin(self.runtime, by), name, **scope)

    def revoke_token(self, name, *, by):
        return tokens.revoke(self.runtime, admin(self.runtime, by), name)
